//! A file that is flushed to the disk while it is being written, so that the sync before a commit has little left to
//! wait for.

use std::fs::File;
use std::io::{self, Write};

const STEP_BYTES: usize = 4 << 20;

pub(crate) struct WriteBehind {
    file: File,
    unsent: usize,
}

impl WriteBehind {
    pub fn new(file: File) -> Self {
        Self { file, unsent: 0 }
    }
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.unsent += written;
        if self.unsent >= STEP_BYTES {
            self.unsent = 0;
            // This only starts the writing, and leaves any failure for the sync to report.
            #[cfg(target_os = "linux")]
            // SAFETY: the descriptor is open.
            unsafe {
                libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(&self.file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

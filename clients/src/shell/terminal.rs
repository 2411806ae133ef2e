//! Terminal width, SIGINT handling and password prompts.

use std::io::{self, BufRead};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, Once};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

const DEFAULT_WIDTH: usize = 80;

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// A signal handler cannot be uninstalled, so it emulates the default action while this is true.
static USES_DEFAULT_ACTION: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Returns the terminal's width in columns, or `None` if standard output is not a terminal.
pub(super) fn get_width() -> Option<usize> {
    let size = tcgetwinsize(io::stdout()).ok()?;
    Some(if size.ws_col == 0 { DEFAULT_WIDTH } else { size.ws_col.into() })
}

/// Until [`release_interrupt`], the first SIGINT sets a flag and the second terminates the process.
pub(super) fn catch_interrupt() {
    static INSTALLATION: Once = Once::new();
    IS_INTERRUPTED.store(false, SeqCst);
    USES_DEFAULT_ACTION.store(false, SeqCst);
    INSTALLATION.call_once(|| {
        // The actions run in the order of registration. If one cannot be registered, Ctrl-C terminates the process.
        let _ = flag::register_conditional_default(SIGINT, USES_DEFAULT_ACTION.clone())
            .and_then(|_| flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, IS_INTERRUPTED.clone()))
            .and_then(|_| flag::register(SIGINT, IS_INTERRUPTED.clone()));
    });
}

/// Restores the default action of SIGINT, and returns whether the signal was received.
pub(super) fn release_interrupt() -> bool {
    USES_DEFAULT_ACTION.store(true, SeqCst);
    IS_INTERRUPTED.swap(false, SeqCst)
}

pub(super) fn is_interrupted() -> bool {
    IS_INTERRUPTED.load(SeqCst)
}

/// Reads a line from standard input. If that is a terminal, prints `prompt` and disables echo.
pub fn read_password(prompt: &str) -> io::Result<String> {
    let stdin = io::stdin();
    let original_modes = tcgetattr(&stdin).ok();
    if let Some(mut modes) = original_modes.clone() {
        modes.local_modes = (modes.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(&stdin, OptionalActions::Now, &modes)?;
        eprint!("{prompt}");
    }
    let line = stdin.lock().lines().next().transpose();
    if let Some(modes) = original_modes {
        tcsetattr(&stdin, OptionalActions::Now, &modes)?;
    }
    Ok(line?.unwrap_or_default())
}

//! What the targets share: a limit on allocations, and reading bytes as a table's file.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch};
use bytes::Bytes;
use skep_formats::{CompareOp, Descriptor, FileIdentity, Format, Options, Predicate, ReadRequest, RowFilter, Source};
use skep_types::{Column, Error, Result};

/// The columns of the files that `seed.py` writes.
const COLUMNS: &str = include_str!("../columns.txt");
/// A few valid bytes can encode billions of rows.
const MAX_BATCHES: usize = 8;
/// Twice the largest block that a file may declare, which allows for a vector's growth.
const MAX_BYTES: usize = 512 << 20;

/// Aborts on a very large allocation, which libFuzzer detects only with a sanitizer.
struct LimitedAllocator;

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

fn check_allocation(bytes: usize) {
    if bytes > MAX_BYTES {
        eprintln!("an allocation of {bytes} bytes, at\n{}", std::backtrace::Backtrace::force_capture());
        std::process::abort();
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check_allocation(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        check_allocation(layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check_allocation(size);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

/// Lets a library's panic unwind, because Skep reports panics of the Parquet library as corrupt data. An uncaught panic
/// is still a failure, and so is any panic in Skep's code.
pub fn tolerate_caught_library_panics() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|location| location.file().contains("/registry/src/")) {
            abort(panic);
        }
    }));
}

/// The format of `STORED AS name`, with another SerDe if one is given.
pub fn open_format(name: &str, serde: Option<&str>) -> Arc<dyn Format> {
    let default = skep_formats::stored_as(name).unwrap();
    let descriptor = Descriptor { serde: serde.map_or(default.serde, Into::into), ..default };
    let columns = COLUMNS.lines().map(|line| line.split_once(' ').unwrap());
    let columns: Vec<_> = columns.map(|(name, ty)| Column::new(name, ty.parse().unwrap())).collect();
    skep_formats::open(&descriptor, &columns, &Options::default()).unwrap()
}

/// Reads a file in each way that the engine does: its footer, all of it, a split of it, and through filters.
pub fn read_file(format: &dyn Format, data: &[u8]) {
    static FILES: AtomicU64 = AtomicU64::new(0);
    let source: Arc<dyn Source> = Arc::new(InMemory(Bytes::copy_from_slice(data), FILES.fetch_add(1, Relaxed)));
    let _ = (format.validate_file(&source), format.read_statistics(&source), format.detect_compression(&source));

    let all = ReadRequest { batch_rows: 64, ..ReadRequest::for_columns((0..COLUMNS.lines().count()).collect()) };
    let value: ArrayRef = Arc::new(Int32Array::from(vec![7]));
    let keep_some =
        |batch: &RecordBatch| Ok((0..batch.num_rows()).map(|row| Some(row % 5 == 4)).collect::<BooleanArray>());
    let filtered = ReadRequest {
        predicate: Some(Predicate::Compare { column: 0, op: CompareOp::Eq, value }),
        filters: vec![RowFilter { columns: vec![1], test: Arc::new(keep_some) }],
        ..all.clone()
    };
    let size = source.size();
    for (range, request) in [(0..size, all), (0..size, filtered), (size / 2..size, ReadRequest::for_columns(vec![]))] {
        let Ok(batches) = format.read(source.clone(), range, &request) else { continue };
        // The readers build arrays unchecked, so a wrong offset would otherwise go undetected.
        for batch in batches.take(MAX_BATCHES).map_while(Result::ok) {
            batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        }
    }
}

struct InMemory(Bytes, u64);

impl Source for InMemory {
    fn name(&self) -> &str {
        "fuzzed"
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn identity(&self) -> FileIdentity {
        FileIdentity { device: 0, inode: self.1, size: self.size(), modified_nanos: 0, offset: 0 }
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let part = self.0.get(range.start as usize..range.end as usize);
        part.map(|part| self.0.slice_ref(part)).ok_or_else(|| Error::execution("the range exceeds the file"))
    }
}

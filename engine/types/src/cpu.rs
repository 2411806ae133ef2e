//! Runtime dispatch to the CPU's instruction set extensions.

/// Runs `work` compiled for AVX2 and its companions, where the CPU has them.
///
/// Only what is inlined is compiled twice. So mark the closure `#[inline(always)]`, and have it fill its result in a
/// plain loop: `collect` and `extend` are often left as calls.
#[inline(always)]
pub fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn run_with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: the CPU has each of them.
            return unsafe { run_with_avx2(work) };
        }
    }
    work()
}

/// Maps each item with `convert`, in a loop that is compiled by [`with_avx2`].
#[inline(always)]
pub fn map_with_avx2<A, B>(items: &[A], mut convert: impl FnMut(&A) -> B) -> Vec<B> {
    let mut results = Vec::with_capacity(items.len());
    let spare_capacity = results.spare_capacity_mut();
    with_avx2(
        #[inline(always)]
        move || {
            for (result, item) in spare_capacity.iter_mut().zip(items) {
                result.write(convert(item));
            }
        },
    );
    // SAFETY: there was room for every item, and each was written.
    unsafe { results.set_len(items.len()) };
    results
}

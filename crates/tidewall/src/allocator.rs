//! Makes freed memory go back to the system, since `maxmemory` cannot count what allocators and pools keep.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc's settings. By default it keeps freed memory for ten seconds, each thread may keep 5 MB more for good, and
/// each of four arenas for every core has part-filled pages of its own.
#[allow(unsafe_code)]
// SAFETY: jemalloc declares this name for programs to define, as a pointer to a C string.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_SETTINGS: &u8 = &c"dirty_decay_ms:0,narenas:4,\
    tcache_nslots_small_min:4,tcache_nslots_small_max:64,tcache_nslots_large:2"
    .to_bytes_with_nul()[0];

/// # Safety
/// No other thread may have been started.
#[allow(unsafe_code)]
pub(crate) unsafe fn configure() {
    // The MySQL driver keeps a pool of 128 buffers, of up to 4 MiB each, unless these say otherwise.
    // SAFETY: there is no other thread to read the environment meanwhile.
    unsafe {
        std::env::set_var("MYSQL_ASYNC_BUFFER_POOL_CAP", "32");
        std::env::set_var("MYSQL_ASYNC_BUFFER_SIZE_CAP", "16384");
    }

    // SQLite uses the system's allocator. Unless this is fixed, glibc raises it after a large block is freed, and
    // then keeps such blocks in each thread's arena. An arena also reserves 64 MiB of any limited address space.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and no other thread is allocating.
    unsafe {
        use rustix::process::{Resource, getrlimit};
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        if getrlimit(Resource::As).current.is_some() {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

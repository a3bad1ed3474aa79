//! The host's memory, as the operating system gives it.

use std::alloc::{self, Layout};
use std::ptr;

use hlostream_ir::error::Result;

use super::{DeviceMemory, DeviceStream, MemorySource, MemorySpace};
use crate::platform::Platform;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// Zeroed blocks of ordinary memory.
pub struct SystemMemory;

impl MemorySource for SystemMemory {
    fn platform(&self) -> Platform {
        Platform::Cpu
    }

    fn acquire(&self, _: usize, size_bytes: usize, _: MemorySpace) -> Option<usize> {
        #[cfg(target_os = "linux")]
        if size_bytes >= linux::MAPPED_BYTES {
            return linux::map(size_bytes);
        }
        let layout = Layout::from_size_align(size_bytes.max(1), ALIGNMENT).ok()?;
        // SAFETY: the layout is not empty.
        let block = unsafe { alloc::alloc_zeroed(layout) };
        (!block.is_null()).then(|| block.expose_provenance())
    }

    unsafe fn release(&self, _: usize, block: DeviceMemory) {
        let start = ptr::with_exposed_provenance_mut::<u8>(block.address());
        #[cfg(target_os = "linux")]
        if block.size_bytes() >= linux::MAPPED_BYTES {
            // SAFETY: a block of this size was mapped, and the caller is done with it.
            unsafe { libc::munmap(start.cast(), block.size_bytes()) };
            return;
        }
        // SAFETY: `acquire` allocated the block with this same layout, which it checked.
        unsafe {
            let layout = Layout::from_size_align_unchecked(block.size_bytes().max(1), ALIGNMENT);
            alloc::dealloc(start, layout);
        }
    }

    fn stream(&self, ordinal: usize) -> Result<DeviceStream> {
        Ok(DeviceStream::new(ordinal, 0))
    }
}

/// The memory that devices may use by default: the machine's, or its container's if that is less,
/// without what the rest of the process is likely to need.
pub fn usable_bytes() -> usize {
    without_headroom(total_bytes())
}

/// Leaves a tenth and 64 MiB for code, stacks, compiles and host tensors, but no more than half.
fn without_headroom(bytes: usize) -> usize {
    bytes - (bytes / 10 + (64 << 20)).min(bytes / 2)
}

fn total_bytes() -> usize {
    let bytes = usize::MAX;
    #[cfg(unix)]
    let bytes = {
        // SAFETY: `sysconf` only reads settings.
        let (pages, page_bytes) =
            unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        usize::try_from(pages).map_or(bytes, |pages| pages.saturating_mul(page_bytes as usize))
    };
    #[cfg(target_os = "linux")]
    let bytes = linux::container_bytes().map_or(bytes, |limit| limit.min(bytes));
    bytes
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;
    use std::{fs, ptr};

    /// From this size a block is mapped: its pages are zeroed only when touched, and freeing it
    /// really returns them.
    pub(super) const MAPPED_BYTES: usize = 128 << 10;
    const HUGE_PAGE_BYTES: usize = 2 << 20;

    /// Maps a block, on a huge page's boundary if it can hold one. It ends where it was asked to,
    /// so that its tail is made of small pages and takes no more memory than it needs.
    pub(super) fn map(size_bytes: usize) -> Option<usize> {
        let slack = if size_bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
        let length = size_bytes.checked_add(slack)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return None;
        }
        if slack == 0 {
            return Some(mapping.expose_provenance());
        }
        let head = mapping.addr().next_multiple_of(HUGE_PAGE_BYTES) - mapping.addr();
        // SAFETY: all three ranges lie within the new mapping, and the pool's large sizes are whole
        // pages. Unmapping an empty head fails harmlessly, as does advice that the kernel ignores.
        unsafe {
            let block = mapping.byte_add(head);
            libc::munmap(mapping, head);
            libc::munmap(block.byte_add(size_bytes), slack - head);
            libc::madvise(block, size_bytes, libc::MADV_HUGEPAGE);
            Some(block.expose_provenance())
        }
    }

    pub(super) fn container_bytes() -> Option<usize> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        tightest_limit(&groups, Path::new("/sys/fs/cgroup"))
    }

    /// Of the control groups that `groups` lists, and their ancestors. Past `memory.high` a process
    /// is not killed, but it is slowed to a crawl.
    pub(super) fn tightest_limit(groups: &str, root: &Path) -> Option<usize> {
        let limits = groups.lines().filter_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let files: &[&str] = match controllers {
                "" => &["memory.max", "memory.high"],
                "memory" => &["memory.limit_in_bytes"],
                _ => return None,
            };
            let folders = Path::new(group).ancestors().map(|at| root.join(controllers).join(at));
            let paths = folders.flat_map(|at| files.iter().map(move |file| at.join(file)));
            paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
        });
        limits.min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_limit_leaves_headroom_of_any_size() {
        assert_eq!(without_headroom(10 << 30), (9 << 30) - (64 << 20));
        assert_eq!(without_headroom(100 << 20), 50 << 20);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_tightest_limit_of_any_enclosing_group_counts() {
        let root = tempfile::tempdir().unwrap();
        let set = |file: &str, text: &str| {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let limit = || linux::tightest_limit("4:memory:/old\n0::/pod/app\n", root.path());
        set("pod/app/memory.max", "max\n");
        assert_eq!(limit(), None);
        set("pod/memory.max", "4000\n");
        assert_eq!(limit(), Some(4000));
        set("pod/app/memory.high", "3000\n");
        assert_eq!(limit(), Some(3000));
        set("memory/old/memory.limit_in_bytes", "2000\n");
        assert_eq!(limit(), Some(2000));
    }
}

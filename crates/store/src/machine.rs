//! How much memory this process may take before the system refuses it more, or kills it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// Where a cgroup hierarchy is mounted, and the files that limit a group's memory.
struct Hierarchy {
    /// As in `/proc/self/cgroup`, where version 2 has no name.
    controller: &'static str,
    mount: &'static str,
    limits: &'static [&'static str],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy { controller: "", mount: "sys/fs/cgroup", limits: &["memory.max", "memory.high"] },
    Hierarchy { controller: "memory", mount: "sys/fs/cgroup/memory", limits: &["memory.limit_in_bytes"] },
];

/// The least of the machine's memory, the limits of the process's cgroups, and half of its rlimits. It is read once.
pub fn allowed_memory() -> Option<usize> {
    static ALLOWED: LazyLock<Option<usize>> = LazyLock::new(|| {
        let root = Path::new("/");
        // These bound mappings, which include stacks and what allocators have reserved or given back.
        let rlimits = [Resource::Data, Resource::As].map(|resource| Some(getrlimit(resource).current? / 2));
        let others = [physical_memory(root), cgroup_limit(root)];
        rlimits.into_iter().chain(others).flatten().min()?.try_into().ok()
    });
    *ALLOWED
}

fn physical_memory(root: &Path) -> Option<u64> {
    let figures = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let total = figures.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    let kibibytes: u64 = total.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// A group is bound by its ancestors' limits too. In a container, only the root may be mounted.
fn cgroup_limit(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let is_named =
            |hierarchy: &&Hierarchy| controllers.split(',').any(|name| name == hierarchy.controller);
        let Some(hierarchy) = HIERARCHIES.iter().find(is_named) else { continue };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(hierarchy.mount).join(group);
            let texts = hierarchy.limits.iter().filter_map(|name| fs::read_to_string(folder.join(name)).ok());
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn system(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn a_service_is_bound_by_its_slice() {
        let root = system(&[
            ("proc/meminfo", "MemTotal:        2048 kB\nMemFree: 1 kB\n"),
            ("proc/self/cgroup", "0::/system.slice/tidewall.service\n"),
            ("sys/fs/cgroup/system.slice/memory.max", "1000\n"),
            ("sys/fs/cgroup/system.slice/tidewall.service/memory.max", "max\n"),
            ("sys/fs/cgroup/user.slice/memory.max", "10\n"),
        ]);
        assert_eq!(cgroup_limit(root.path()), Some(1000));
        assert_eq!(physical_memory(root.path()), Some(2 << 20));
    }

    #[test]
    fn a_container_sees_its_limit_at_the_root_of_version_1() {
        let root = system(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912\n"),
        ]);
        assert_eq!(cgroup_limit(root.path()), Some(512 << 20));
        assert_eq!(cgroup_limit(system(&[("proc/self/cgroup", "0::/\n")]).path()), None);
    }
}

//! The two sets of binaries.

use std::path::{Path, PathBuf};

use taskraft_tests::{Cli, Cluster, Node};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    /// The released commit, which `tests/upgrade/build-released` builds.
    Old,
    /// This build.
    New,
}

impl Release {
    pub(crate) fn of(node: &Node) -> Self {
        if node.binary == Self::New.binary("taskraft") { Self::New } else { Self::Old }
    }

    pub(crate) fn binary(self, name: &str) -> PathBuf {
        match self {
            Self::Old => {
                let folder = std::env::var_os("RELEASED_HOME").expect("run this test with `make upgrade-test`");
                Path::new(&folder).join(name)
            }
            Self::New => taskraft_tests::binary(name),
        }
    }

    pub(crate) fn cli(self, cluster: &Cluster) -> Cli<'_> {
        cluster.cli(self.binary("taskraft"))
    }

    /// The first node that is running this release.
    pub(crate) fn find_node(self, cluster: &Cluster) -> Option<usize> {
        cluster.nodes.iter().position(|node| node.process.is_some() && Self::of(node) == self)
    }
}

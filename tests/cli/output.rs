//! What `--output` does to a file that is already there, and to a disk that is full.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::programs::identity;
use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(&identity("tensor<?xi32>"));
    sandbox.save("x.npy", &[("", vec![7].into())]);
    sandbox
}

#[test]
fn a_replaced_file_keeps_its_permissions() {
    let sandbox = sandbox();
    for mode in [0o600, 0o664] {
        sandbox.write("o.npz", "");
        fs::set_permissions(sandbox.path("o.npz"), Permissions::from_mode(mode)).unwrap();
        sandbox.succeeds("run p.mlir --input x.npy --output o.npz");
        assert_eq!(sandbox.path("o.npz").metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn a_symbolic_link_is_followed() {
    let sandbox = sandbox();
    fs::create_dir(sandbox.path("runs")).unwrap();
    symlink("runs/latest.npz", sandbox.path("o.npz")).unwrap();
    symlink("1.npz", sandbox.path("runs/latest.npz")).unwrap();
    // The second time, the file that the links lead to exists.
    for _ in 0..2 {
        sandbox.succeeds("run p.mlir --input x.npy --output o.npz");
        assert!(sandbox.path("o.npz").is_symlink());
        assert_eq!(sandbox.load("runs/1.npz", "out0"), vec![7].into());
    }
    symlink("loop.npz", sandbox.path("loop.npz")).unwrap();
    sandbox.refuses("run p.mlir --input x.npy --output loop.npz", &["loop.npz", "links"]);
}

#[test]
fn a_failed_write_gives_one_message() {
    let sandbox = sandbox();
    // The first is noticed as the archive is finished, and the second in the middle of a tensor.
    for length in [1000, 100_000] {
        sandbox.save("x.npy", &[("", vec![7; length].into())]);
        let before = sandbox.files();
        let limited = r#"trap "" XFSZ; ulimit -f 1; "$0" run p.mlir --input x.npy --output o.npz"#;
        let output = Command::new("sh")
            .args(["-c", limited, env!("CARGO_BIN_EXE_hlostream")])
            .current_dir(sandbox.path(""))
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with("error: o.npz: ") && message.lines().count() == 1, "{message}");
        assert_eq!(sandbox.files(), before);
    }
}

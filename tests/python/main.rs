//! The `python` feature, in an embedded CPython with NumPy. `checks.py` has the Python side.

mod bridge;
#[allow(dead_code)]
#[path = "../runtime/programs.rs"]
mod programs;

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;

/// This long without a result is a hang, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(240);

fn watched<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(test()));
    loop {
        let results = bridge::RESULTS.load(Relaxed);
        match receiver.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) if bridge::RESULTS.load(Relaxed) > results => {}
            outcome => return outcome.expect("the test hangs or panicked"),
        }
    }
}

/// Calls a function of `checks.py` with a new runtime, and prints its exception if it raises one.
fn check(py: Python<'_>, name: &str) -> bool {
    let call = || {
        let source = std::ffi::CString::new(include_str!("checks.py"))?;
        let name_of_module = std::ffi::CString::new(name)?;
        let module = PyModule::from_code(py, &source, c"checks.py", &name_of_module)?;
        module.call_method1(name, (bridge::Runtime::new(py)?,))
    };
    call().inspect_err(|error| error.display(py)).is_ok()
}

macro_rules! checks {
    ($($name:ident,)+) => {$(
        #[test]
        fn $name() {
            Python::initialize();
            assert!(watched(|| Python::attach(|py| check(py, stringify!($name)))));
        }
    )+};
}

checks! {
    arrays_of_every_type_and_layout_go_there_and_back,
    other_objects_are_refused,
    a_copy_is_private_and_a_shared_array_is_released_after_its_run,
    callables_are_host_functions_and_outfeed_callbacks,
    exceptions_come_back_as_they_were_raised,
    a_callback_runs_another_program,
    an_executable_records_python_frames,
    two_threads_wait_for_each_other_ten_thousand_times,
}

/// `HLOSTREAM_TEST_EXITS` sets how often.
#[test]
fn exiting_with_work_pending_is_clean() {
    const CHILD: &str = "HLOSTREAM_TEST_EXITING";
    if std::env::var_os(CHILD).is_some() {
        // SAFETY: this process runs no other test, and the result is not a Python value.
        assert!(unsafe {
            pyo3::with_embedded_python_interpreter(|py| check(py, "leave_work_pending"))
        });
        // The runtime's threads are still at work, beside an interpreter that is gone.
        return std::thread::sleep(Duration::from_millis(10));
    }
    let exits = std::env::var("HLOSTREAM_TEST_EXITS").map_or(20, |text| text.parse().unwrap());
    for round in 0..exits {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "exiting_with_work_pending_is_clean", "--nocapture"]);
        command.env(CHILD, round.to_string()).stdin(Stdio::null());
        let output = watched(move || command.output().unwrap());
        let out = String::from_utf8_lossy(&output.stdout);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && errors.is_empty(), "round {round}: {out}{errors}");
        assert!(out.contains(" 1 passed"), "{out}");
    }
}

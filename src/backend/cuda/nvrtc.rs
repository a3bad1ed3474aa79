//! From CUDA C++ to machine code.

use std::ffi::{CStr, CString};
use std::ptr;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::exit::Visit;
use crate::error::{Result, ensure, err};

/// NVRTC, which is known to be there.
#[derive(Hash)]
pub(super) struct Compiler {
    version: (i32, i32),
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program was created, and this is its only owner.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, Device, "NVRTC: {status:?}");
    Ok(())
}

impl Compiler {
    /// Fails unless a driver for CUDA `driver_major` can load what it makes.
    pub(super) fn open(driver_major: i32) -> Result<Self> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the library is NVRTC, and the call writes two integers.
        unsafe {
            ensure!(
                sys::is_culib_present(),
                Device,
                "NVRTC's library, libnvrtc.so.{driver_major}, was not found: \
                 put its folder in LD_LIBRARY_PATH"
            );
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
        }
        ensure!(
            (12..=driver_major).contains(&major),
            Device,
            "NVRTC is version {major}.{minor}, and the driver needs libnvrtc.so.{driver_major}"
        );
        Ok(Self { version: (major, minor) })
    }

    /// Multiplies and adds are not contracted, so that each op rounds as it does on the CPU.
    pub(super) fn options(architecture: i32) -> [String; 4] {
        let target = format!("--gpu-architecture=sm_{architecture}");
        [&target, "--std=c++17", "--device-as-default-execution-space", "--fmad=false"]
            .map(str::to_owned)
    }

    /// The cubin of `source`.
    pub(super) fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let _span = tracing::debug_span!("nvrtc", source_bytes = source.len()).entered();
        let _visit = Visit::begin()?;
        let c_string = |text: &str| CString::new(text).map_err(|error| err!(Internal, "{error}"));
        let source = c_string(source)?;
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let name = c"kernels.cu".as_ptr();
        let none = ptr::null();
        let mut raw = ptr::null_mut();
        // SAFETY: the strings outlive the calls, and each output has the size that NVRTC gave.
        unsafe {
            check(sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), name, 0, none, none))?;
            let program = Program(raw);
            let mut bytes = 0;
            let status =
                sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr());
            if let Err(error) = check(status) {
                check(sys::nvrtcGetProgramLogSize(program.0, &mut bytes))?;
                let mut log = vec![0u8; bytes];
                check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let first = log.lines().find(|line| line.contains("error")).unwrap_or(log.trim());
                return Err(err!(Device, "{error}: {first}"));
            }
            check(sys::nvrtcGetCUBINSize(program.0, &mut bytes))?;
            let mut cubin = vec![0u8; bytes];
            check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()))?;
            Ok(cubin)
        }
    }
}

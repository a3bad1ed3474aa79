//! Finding the build of one of NVIDIA's libraries that suits the driver, and its functions.
//!
//! Several major versions may be installed side by side, and a driver runs only those up to its own.

use hlostream_ir::error::{Result, err};
use libloading::Library;

const OLDEST_MAJOR: i32 = 12;

/// Declares a struct of a library's C functions, and `bind`, which looks them up.
macro_rules! functions {
    (struct $name:ident { $(fn $function:ident($($parameter:ty),*) -> $result:ty;)+ }) => {
        #[allow(non_snake_case)]
        struct $name {
            $($function: unsafe extern "C" fn($($parameter),*) -> $result,)+
            _library: libloading::Library,
        }

        impl $name {
            /// # Safety
            ///
            /// The library declares each function as the struct does.
            unsafe fn bind(library: libloading::Library) -> hlostream_ir::error::Result<Self> {
                Ok(Self {
                    // SAFETY: the type is the function's own, and the struct keeps the library.
                    $($function: *unsafe { library.get(stringify!($function)) }.map_err(|_| {
                        hlostream_ir::error::err!(Device, "a CUDA library lacks {}", stringify!($function))
                    })?,)+
                    _library: library,
                })
            }
        }
    };
}
pub(crate) use functions;

/// What a library is called.
pub(crate) struct LibraryName {
    pub title: &'static str,
    pub stem: &'static str,
    /// What follows the major version in its file's name on Windows.
    pub windows_suffix: &'static str,
}

impl LibraryName {
    fn file(&self, major: i32) -> String {
        let Self { stem, windows_suffix, .. } = self;
        match cfg!(windows) {
            true => format!("{stem}64_{major}{windows_suffix}.dll"),
            false => format!("lib{stem}.so.{major}"),
        }
    }

    /// The newest build that a driver for CUDA `driver_major` runs. `bind` gives a build's functions
    /// and its major version.
    pub(crate) fn open<T>(
        &self,
        driver_major: i32,
        bind: impl Fn(Library) -> Result<(T, i32)>,
    ) -> Result<T> {
        let suitable = OLDEST_MAJOR..=driver_major;
        let title = self.title;
        let wanted = self.file(driver_major);
        let mut failure = err!(
            Device,
            "{title}'s library, {wanted}, was not found: put its folder in LD_LIBRARY_PATH"
        );
        let versioned = suitable.clone().rev().map(|major| self.file(major).into());
        for file in versioned.chain([libloading::library_filename(self.stem)]) {
            // SAFETY: a library of this name is NVIDIA's, whose initialisers may run at any time.
            let Ok(library) = (unsafe { Library::new(file) }) else { continue };
            failure = match bind(library) {
                Ok((functions, major)) if suitable.contains(&major) => return Ok(functions),
                Ok((functions, major)) => {
                    // It may have left exit handlers behind.
                    std::mem::forget(functions);
                    err!(Device, "{title} is version {major}, and the driver needs {wanted}")
                }
                Err(error) => error,
            };
        }
        Err(failure)
    }
}

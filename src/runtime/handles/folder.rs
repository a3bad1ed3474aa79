//! The folder that the Python package saves a program and its weights as.

use std::io;
use std::panic::Location;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::client::Client;
use super::executable::Executable;
use crate::error::{Result, err};
use crate::host::background::offload;
use crate::runtime::matching::checkpoint::Checkpoint;
use crate::runtime::program::input::Program;

// Of each list, the first file that exists is used.
const PROGRAMS: [&str; 2] = ["model.mlir", "model.jaxexport"];
const WEIGHTS: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// The weights that somebody else's checkpoint does not hold.
const EXTRA_WEIGHTS: [&str; 1] = ["extra.safetensors"];
const MANIFEST: &str = "hlostream.json";

/// The files of an exported folder. [`Client::load`] needs only its path; this is for giving the
/// program or the weights options.
///
/// ```
/// # use hlostream::*;
/// # async fn example(client: Client) -> Result<()> {
/// let folder = ExportedFolder::open("model")?;
/// let weights = folder.weights().map(|file| file.quantise(Quantisation::Int8));
/// let model = client.compile(Program::file(&folder.program)).await?;
/// let model = model.load(&client.default_device(), weights).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportedFolder {
    /// The program's file.
    pub program: PathBuf,
    /// Its tensor files, of which an index stands for its shards.
    pub weight_files: Vec<PathBuf>,
    /// The argument that they are for, if the folder says.
    pub weights_argument: Option<String>,
}

#[derive(Default, Deserialize)]
struct Manifest {
    weights_argument: Option<String>,
}

impl Manifest {
    fn read(path: &Path) -> Result<Self> {
        match std::fs::read(path) {
            Ok(text) => serde_json::from_slice(&text).map_err(|e| err!(InvalidData, "{e}")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(err!(Io, "{error}").caused_by(error)),
        }
    }
}

impl ExportedFolder {
    /// Finds the files, and reads neither the program nor the tensors. It blocks on the file
    /// system, and fails if there is no program.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let folder = path.as_ref();
        // A link that leads nowhere counts, so that reading it says what is wrong.
        let is_there = |file: &PathBuf| file.symlink_metadata().is_ok();
        let first = |names: &[&str]| names.iter().map(|name| folder.join(name)).find(is_there);
        let program = first(&PROGRAMS).ok_or_else(|| {
            let names = PROGRAMS.join(" or ");
            err!(InvalidArgument, "{}: expected a folder with {names}", folder.display())
        })?;
        let manifest = folder.join(MANIFEST);
        let Manifest { weights_argument } =
            Manifest::read(&manifest).map_err(|error| error.at(manifest.display()))?;
        let weight_files = first(&WEIGHTS).into_iter().chain(first(&EXTRA_WEIGHTS)).collect();
        Ok(Self { program, weight_files, weights_argument })
    }

    /// Its weights, for [`Executable::load`].
    pub fn weights(&self) -> impl Iterator<Item = Checkpoint> + '_ {
        self.weight_files.iter().map(|file| match &self.weights_argument {
            Some(argument) => Checkpoint::new(file).under(argument),
            None => Checkpoint::new(file),
        })
    }
}

impl Client {
    /// Compiles the program of an [exported folder](ExportedFolder), and loads all its weights onto
    /// the default device. It runs off the executor, and fails as [`compile`](Self::compile) and
    /// [`Executable::load`] do.
    #[track_caller]
    pub fn load<P: AsRef<Path>>(
        &self,
        folder: P,
    ) -> impl Future<Output = Result<Executable>> + Send + 'static + use<P> {
        let client = self.clone();
        let path = folder.as_ref().to_owned();
        let traceback = self.traceback();
        let origin = Location::caller();
        async move {
            let folder = offload(move || ExportedFolder::open(path)).await?;
            let weights = folder.weights().collect();
            let compiled = client.clone().compile_from(Program::file(folder.program), traceback);
            compiled.await?.load_and_bind(client.default_device(), weights, origin).await
        }
    }
}

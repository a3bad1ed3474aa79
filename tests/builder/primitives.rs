//! Primitives, and the lifetime of their host objects.

use std::sync::{Arc, Mutex};

use hlostream::ElementType::{F32, I32};
use hlostream::builder::{Builder, BuiltProgram, Cleaner, Phase, Primitive};
use hlostream::*;

use crate::support::*;

struct Host {
    client: Client,
    cleaner: Cleaner,
    lock: Arc<MutexLock>,
    /// For each destroyed object, its factor and whether the lock was held.
    destroyed: Arc<Mutex<Vec<(i32, bool)>>>,
}

struct Object {
    factor: i32,
    lock: Arc<MutexLock>,
    destroyed: Arc<Mutex<Vec<(i32, bool)>>>,
}

impl Drop for Object {
    fn drop(&mut self) {
        self.destroyed.lock().unwrap().push((self.factor, self.lock.is_held()));
    }
}

impl Host {
    fn new() -> Self {
        let lock = Arc::new(MutexLock::default());
        let client = Client::builder(Config::default()).host_lock(lock.clone()).build().unwrap();
        Self { cleaner: Cleaner::new(client.references()), client, lock, destroyed: Arc::default() }
    }

    fn times(&self, factor: i32) -> Primitive {
        self.cleaner.primitive(
            &format!("times{factor}"),
            Object { factor, lock: self.lock.clone(), destroyed: self.destroyed.clone() },
            |_, operands| Ok(operands.to_vec()),
            |object, call| {
                assert!(object.lock.is_held());
                Ok(vec![(call.arguments[0].scalar::<i32>()? * object.factor).into()])
            },
        )
    }

    /// Waits for the garbage task to have destroyed just these objects, under the lock.
    #[track_caller]
    fn destroys(&self, factors: &[i32]) {
        for _ in 0..60_000 {
            if self.destroyed.lock().unwrap().len() < factors.len() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        self.client.references().collect_garbage();
        let expected = Vec::from_iter(factors.iter().map(|&factor| (factor, true)));
        assert_eq!(*self.destroyed.lock().unwrap(), expected);
    }
}

fn applying(primitive: &Primitive) -> Result<BuiltProgram> {
    let builder = Builder::new("apply");
    builder.build(&builder.apply(primitive, &builder.parameter("x", I32, [])))
}

#[test]
fn a_shape_rule_decides_the_results_or_refuses() {
    let split = Primitive::new(
        "split",
        |operands| match operands {
            [x] if *x == Shape::scalar(I32) => Ok(vec![x.clone(); 2]),
            _ => Err(std::fmt::Error.into()),
        },
        HostFunction::new(|call| async move {
            let number = call.arguments[0].scalar::<i32>()?;
            Ok(vec![(number / 10).into(), (number % 10).into()])
        }),
    );
    let executable = compile(&client(1), applying(&split).unwrap());
    assert_eq!(launch(&executable, &[42.into()]), [4.into(), 2.into()]);
    assert!(!split.is_released());

    let builder = Builder::new("refused");
    let results = builder.apply(&split, &builder.zeros(F32, []));
    let line = line!() - 1;
    let error = fails(builder.build(&results.get(1)), &[&format!("{}:{line}:", file!()), "split"]);
    assert!(error.downcast_ref::<std::fmt::Error>().is_some());
}

#[test]
fn an_object_lasts_as_long_as_its_handles_and_executables() -> Outcome {
    let host = Host::new();
    let double = host.times(2);
    let triple = host.times(3);
    let executable = compile(&host.client, applying(&triple)?);
    drop((double, triple));
    host.destroys(&[2]);
    assert_eq!(launch(&executable, &[5.into()]), [15.into()]);
    executable.delete();
    host.destroys(&[2, 3]);
    assert_eq!(host.cleaner.live_count(), 0);
    Ok(())
}

#[test]
fn a_phase_releases_what_no_executable_uses() -> Outcome {
    let host = Host::new();
    let lasting = host.times(1);
    let constructing = host.cleaner.enter(Phase::Constructing);
    let unused = host.times(2);
    let used = host.times(3);
    let elsewhere = std::thread::scope(|scope| scope.spawn(|| host.times(4)).join().unwrap());
    let finishing = host.cleaner.enter(Phase::Finishing);
    let late = host.times(5);
    let executable = compile(&host.client, applying(&used)?);
    drop(finishing);
    host.destroys(&[5]);
    drop(constructing);
    host.destroys(&[5, 2]);
    let released = [&lasting, &unused, &used, &elsewhere, &late].map(Primitive::is_released);
    assert_eq!(released, [false, true, false, false, true]);
    fails(applying(&unused), &["times2", "released"]);

    assert_eq!(launch(&executable, &[5.into()]), [15.into()]);
    drop(executable);
    host.destroys(&[5, 2, 3]);
    let history = host.cleaner.history();
    let history = Vec::from_iter(history.iter().map(|entry| (&*entry.name, entry.phase.unwrap())));
    use Phase::{Constructing, Finishing};
    assert_eq!(
        history,
        [("times5", Finishing), ("times2", Constructing), ("times3", Constructing)]
    );
    Ok(())
}

#[test]
fn one_or_all_are_released_on_request() -> Outcome {
    let host = Host::new();
    let primitives = [1, 2, 3].map(|factor| host.times(factor));
    let executable = compile(&host.client, applying(&primitives[1])?);
    assert!(!Cleaner::new(host.client.references()).release(&primitives[1]));
    assert!(host.cleaner.release(&primitives[1]));
    assert!(!host.cleaner.release(&primitives[1]));
    host.destroys(&[2]);
    let error = fails(executable.call().args([1]).launch()?.wait(), &["times2", "released"]);
    assert_eq!(error.kind(), ErrorKind::Callback);
    assert_eq!(host.cleaner.release_all(), 2);
    host.destroys(&[2, 1, 3]);
    Ok(())
}

#[test]
fn the_history_keeps_the_latest() {
    let host = Host::new();
    (0..1100).for_each(|factor| drop(host.times(factor)));
    let history = host.cleaner.history();
    assert_eq!((history.len(), &*history[1023].name, history[0].phase), (1024, "times1099", None));
}

//! Random launches, compiles, cancellations, failures and shutdowns, among large kernels and batched
//! products, with nothing lost, repeated or leaked.
//!
//! `HLOSTREAM_CHAOS_SECONDS` keeps it going, and `HLOSTREAM_CHAOS_SEED` is its first round's seed.
//! A seed fixes the settings and each task's actions, but not how the threads interleave.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use hlostream::ErrorKind::*;
use hlostream::*;
use tokio::runtime::Builder;

use crate::batching::{Model, decoder};
use crate::compiling::SYMBOLIC;
use crate::garbage::{Host, OBJECT_INTS};
use crate::kernels::Kernel;
use crate::memory::Guarded;
use crate::outfeed::first;
use crate::programs::*;
use crate::support::*;

const QUICK_ROUNDS: u64 = 30;
const ACTIONS_PER_TASK: usize = 6;

/// Of the matrices in a product that has many pieces, and takes a few seconds in a debug build.
const LONG_SIDE: usize = 768;
/// Of those in one that threads share, and that is left to finish.
const SHORT_SIDE: usize = 96;

/// The products that were done in batches, over all rounds.
static BATCHED: AtomicUsize = AtomicUsize::new(0);
/// How many actions ended in each way, over all rounds.
static OUTCOMES: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// What outlives the client, for the checks at the end of a round.
#[derive(Default)]
struct Books {
    host: Host,
    objects: AtomicUsize,
    blocks: Arc<AtomicIsize>,
    /// By execution: the messages that a shared callback has had.
    heard: Mutex<HashMap<u64, i32>>,
    /// Executions, and how many messages each sends if it succeeds.
    launched: Mutex<Vec<(u64, Token, i32)>>,
}

#[derive(Clone)]
struct World {
    books: Arc<Books>,
    client: Client,
    asking: Executable,
    summing: Executable,
    doubling: Executable,
    symbolic: Executable,
    /// Absent in the rounds that are short of memory.
    heavy: Option<Heavy>,
}

#[derive(Clone)]
struct Heavy {
    long: Executable,
    squaring: Executable,
    model: Model,
}

impl Heavy {
    async fn new(client: &Client) -> Result<Self> {
        let matrix = format!("tensor<{SHORT_SIDE}x{SHORT_SIDE}xf32>");
        let squaring = format!(
            "func.func @main(%x: {matrix}) -> {matrix} {{
               %y = stablehlo.dot %x, %x : ({matrix}, {matrix}) -> {matrix}
               return %y : {matrix}
             }}"
        );
        Ok(Self {
            long: Kernel::product(ElementType::F32, LONG_SIDE).load(client).await?,
            squaring: compile(client, squaring).await?,
            model: Model::new(&compile(client, decoder()).await?, 1).await?,
        })
    }

    /// Interrupts a long product, in one of three ways.
    async fn interrupt(&self, rng: &mut Rng) -> Result<()> {
        let call = self.long.call().discard_outfeed().priority(any_priority(rng));
        let delay = Duration::from_micros(rng.u64(..20_000));
        if rng.u8(..3) == 0 {
            return call.timeout(delay).await.map(drop);
        }
        let run = call.launch()?;
        tokio::time::sleep(delay).await;
        if rng.bool() {
            return Err(Error::new(Cancelled, "dropped"));
        }
        run.cancel();
        run.await.map(drop)
    }

    /// A product that succeeds must be whole, whatever ran between its pieces.
    async fn square(&self, rng: &mut Rng) -> Result<()> {
        let element = f32::from(rng.u8(1..100));
        let matrix = Literal::new([SHORT_SIDE; 2], vec![element; SHORT_SIDE * SHORT_SIDE])?;
        let call = self.squaring.call().args([matrix]).priority(any_priority(rng));
        let outputs = call.timeout(Duration::from_micros(1 << rng.u8(8..24))).await?;
        let expected = element * element * SHORT_SIDE as f32;
        assert!(outputs[0].download().await?.as_slice::<f32>()?.iter().all(|&x| x == expected));
        Ok(())
    }

    /// Decodes beside a companion, which may leave at any step.
    async fn decode(&self, rng: &mut Rng) -> Result<()> {
        let model = self.model.at(any_priority(rng));
        let steps = rng.i32(1..5);
        let mut companion = model.try_start(rng.u64(..), ENDLESS, rng.i32(0..8))?;
        let own = model.try_start(rng.u64(..), steps, -1)?;
        let accompanied = rng.i32(0..5);
        let leave = async move { companion.read(accompanied).await };
        let (outcome, _) = tokio::join!(own.finish(steps), leave);
        outcome
    }
}

fn any_priority(rng: &mut Rng) -> Priority {
    [Priority::Low, Priority::Normal, Priority::High][rng.usize(..3)]
}

async fn dawdle(rng: &mut Rng) {
    match rng.u8(..8) {
        0 => tokio::time::sleep(Duration::from_millis(rng.u64(..3))).await,
        1..4 => tokio::task::yield_now().await,
        _ => {}
    }
}

impl World {
    async fn new(rng: &mut Rng, books: Arc<Books>) -> Result<Self> {
        let threads = rng.u8(1..4);
        let running = rng.u8(1..12);
        let queued = rng.u8(..12);
        let own = rng.u32(..4096);
        let all = rng.u32(..16384);
        let infeed = rng.u32(1..1024);
        let is_heavy = rng.u8(..3) == 0;
        let limit = if is_heavy { "12 MiB" } else { "512 KiB" };
        let settings = format!(
            "threads = {threads}
             scheduler = {{ max_running = {running}, max_queued = {queued}, time_slice_us = 100 }}
             outfeed = {{ subscription_bytes = {own}, max_queue_size_bytes = {all} }}
             infeed.capacity_bytes = {infeed}
             memory = {{ limit_bytes = '{limit}', cache_bytes = '128 KiB' }}
             compile_cache.max_entries = 4
             garbage = {{ max_objects = 4, max_delay_ms = 2 }}"
        );
        let odds = [5, 50, usize::MAX][rng.usize(..3)];
        let dice = Mutex::new(rng.fork());
        let is_set_up = Arc::new(AtomicBool::new(false));
        let may_fail = is_set_up.clone();
        let allow = move |_| match dice.lock().unwrap().usize(..odds) {
            _ if !may_fail.load(SeqCst) => Ok(()),
            0 => Err(Error::new(OutOfMemory, "injected")),
            1 => Err(Error::new(Device, "injected")),
            _ => Ok(()),
        };
        let client = Client::builder(config(&settings))
            .host_lock(books.host.lock.clone())
            .allocator(Guarded::around(&books.blocks, allow))
            .build()?;
        let asking = compile(&client, repeat(&(outfeed(0, 3) + ASK))).await?;
        let summing = compile(&client, sum_infeed()).await?;
        let doubling = compile(&client, double(OBJECT_INTS)).await?;
        let symbolic = compile(&client, SYMBOLIC).await?;
        // A GPU neither interrupts kernels nor batches them.
        let is_heavy = is_heavy && client.platform() == Platform::Cpu;
        let heavy = if is_heavy { Some(Heavy::new(&client).await?) } else { None };
        is_set_up.store(true, SeqCst);
        Ok(Self { books, client, asking, summing, doubling, symbolic, heavy })
    }

    fn object(&self) -> crate::garbage::Object {
        self.books.objects.fetch_add(1, SeqCst);
        self.books.host.object()
    }

    /// A function that echoes its argument, but may misbehave at one step.
    fn function(&self, rng: &mut Rng) -> HostFunction {
        let bad_step = rng.i32(0..60);
        let fault = rng.u8(..3);
        let object = self.object();
        let answer = move |call: HostCall| match (call.arguments[0].scalar::<i32>()?, fault) {
            (step, 0) if step == bad_step => Err("injected".into()),
            (step, 1) if step == bad_step => std::panic::resume_unwind(Box::new("injected")),
            (step, _) if step == bad_step => Ok(Vec::new()),
            _ => Ok(call.arguments),
        };
        if rng.bool() {
            return HostFunction::locked(self.client.references(), move |call| {
                let _owned = &object;
                answer(call)
            });
        }
        let object = self.client.references().manage(object);
        HostFunction::new(move |call| {
            let object = object.clone();
            async move {
                tokio::task::yield_now().await;
                drop(object);
                answer(call)
            }
        })
    }

    async fn stream(&self, rng: &mut Rng) -> Result<()> {
        let steps = rng.i32(0..30);
        let interruption = rng.i32(0..60);
        let priority = any_priority(rng);
        let mut call = self.asking.call().args([steps]).function("ask", self.function(rng));
        match rng.u8(..6) {
            0 => call = call.timeout(Duration::from_micros(rng.u64(..3000))),
            1 => call = call.slot(self.client.default_device().reserve().await?),
            _ => {}
        }
        let mut run = call.priority(priority).stream()?;
        self.books.launched.lock().unwrap().push((run.id(), run.token(), steps));
        let mut next = 0;
        loop {
            dawdle(rng).await;
            match (next == interruption).then(|| rng.u8(..3)) {
                Some(0) => run.cancel(),
                Some(1) => return Err(Error::new(Cancelled, "dropped")),
                Some(_) => break,
                None => {}
            }
            let Some(message) = run.next().await.transpose()? else {
                assert_eq!(next, steps);
                break;
            };
            assert_eq!((message.execution(), first(&message)), (run.id(), next));
            next += 1;
        }
        assert_eq!(int(&run.await?[0]).await?, (0..steps).sum::<i32>());
        Ok(())
    }

    async fn feed(&self, rng: &mut Rng) -> Result<()> {
        let wanted = rng.i32(0..10);
        let given = rng.i32(0..20);
        let mut run = self.summing.call().args([wanted]).launch()?;
        let mut infeed = run.infeed()?;
        for value in 0..wanted.min(given) {
            dawdle(rng).await;
            infeed.push(&[value.into()]).await?;
        }
        drop(infeed);
        assert_eq!(int(&run.await?[0]).await?, (0..wanted).sum::<i32>());
        assert!(given >= wanted);
        Ok(())
    }

    async fn chain(&self, rng: &mut Rng) -> Result<()> {
        let shape = Shape::new(ElementType::I32, [OBJECT_INTS]);
        let tensor = self.client.references().manage(self.object()).to_literal(shape)?;
        let device = self.client.default_device();
        let length = rng.u32(1..4);
        let mut value =
            if rng.bool() { device.upload(tensor).await? } else { device.share(tensor).await? };
        for _ in 0..length {
            let run = self.doubling.call().args([value]).launch()?;
            value = run.outputs()?.remove(0);
            dawdle(rng).await;
            if rng.u8(..8) == 0 {
                run.cancel();
            }
        }
        let found = value.download().await?;
        assert!(found.as_slice::<i32>()?.iter().all(|&element| element == 0x0101_0101 << length));
        Ok(())
    }

    /// Launches one of a few lengths, whose compile others may share, give up or evict.
    async fn specialise(&self, rng: &mut Rng) -> Result<()> {
        let length = rng.usize(1..8);
        let call = self.symbolic.call().args([vec![3; length]]);
        let outputs = call.timeout(Duration::from_micros(1 << rng.u8(4..24))).await?;
        assert_eq!(ints(&outputs[0]).await?, vec![6; length]);
        Ok(())
    }

    async fn act(self, mut rng: Rng) {
        for _ in 0..ACTIONS_PER_TASK {
            let outcome = match (rng.u8(..24), &self.heavy) {
                (0, _) => self.client.default_device().upload(vec![0u8; 1 << 20]).await.map(drop),
                (1..4, _) => self.feed(&mut rng).await,
                (4..7, _) => self.chain(&mut rng).await,
                (7..10, _) => self.specialise(&mut rng).await,
                (10..13, Some(heavy)) => heavy.interrupt(&mut rng).await,
                (13..15, Some(heavy)) => heavy.square(&mut rng).await,
                (15..19, Some(heavy)) => heavy.decode(&mut rng).await,
                _ => self.stream(&mut rng).await,
            };
            let name = outcome.map_or_else(
                |error| match error.kind() {
                    kind @ (Cancelled | DeadlineExceeded | Overloaded | OutOfMemory | Closed
                    | Callback | Device) => format!("{kind:?}"),
                    _ => panic!("{error:?}"),
                },
                |()| "Ok".into(),
            );
            *OUTCOMES.lock().unwrap().entry(name).or_default() += 1;
            dawdle(&mut rng).await;
        }
    }
}

async fn round(seed: u64) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let books = Arc::<Books>::default();
    let world = World::new(&mut rng, books.clone()).await?;
    world.asking.keep_alive(world.object());
    let own = books.clone();
    let listener = world.client.receiver().subscribe().into_callback(move |message| {
        // Only `asking` sends three numbers.
        if message.tensors()[0].shape().dims() != [3] {
            return Ok(());
        }
        let mut heard = own.heard.lock().unwrap();
        let count = heard.entry(message.execution()).or_default();
        assert_eq!(first(&message), *count);
        *count += 1;
        Ok(())
    });
    let tasks: Vec<_> =
        (0..rng.u8(2..16)).map(|_| tokio::spawn(world.clone().act(rng.fork()))).collect();

    let patience = rng.usize(..tasks.len() * 2);
    until(|| {
        books.launched.lock().unwrap().len() >= patience * 2
            || tasks.iter().all(|task| task.is_finished())
    })
    .await;
    let ending = rng.u8(..3);
    match ending {
        0 => world.client.shutdown().await,
        1 => _ = world.client.shutdown_timeout(Duration::from_micros(rng.u64(..3000))).await,
        _ => tasks.iter().for_each(|task| task.abort()),
    }
    BATCHED.fetch_add(world.client.statistics().executions.batched_products as usize, SeqCst);
    drop(world);
    for ended in join_all(tasks).await {
        assert!(ended.as_ref().map_or_else(|error| error.is_cancelled(), |()| true), "{ended:?}");
    }

    let delivered = listener.await;
    assert!(
        delivered.as_ref().map_or_else(|e| ending != 0 && e.kind() == Closed, |()| true),
        "{delivered:?}"
    );
    let launched = std::mem::take(&mut *books.launched.lock().unwrap());
    for (id, token, steps) in launched {
        if token.await.is_ok() && ending == 0 {
            assert_eq!(books.heard.lock().unwrap().get(&id).copied().unwrap_or(0), steps);
        }
    }
    until(|| books.blocks.load(SeqCst) == 0).await;
    until(|| books.host.destroyed() == books.objects.load(SeqCst)).await;
    Ok(())
}

#[test]
fn nothing_hangs_or_is_lost_repeated_or_leaked() {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse::<u64>().expect(name));
    let end = Instant::now() + Duration::from_secs(number("HLOSTREAM_CHAOS_SECONDS"));
    let mut rounds = 0;
    while rounds < QUICK_ROUNDS || Instant::now() < end {
        let seed = number("HLOSTREAM_CHAOS_SEED") + rounds;
        let runtime = [Builder::new_multi_thread, Builder::new_current_thread][seed as usize % 2];
        let passed = std::panic::catch_unwind(|| run(runtime(), move || round(seed)));
        assert!(passed.is_ok(), "the round with seed {seed} failed");
        rounds += 1;
    }
    let outcomes = OUTCOMES.lock().unwrap();
    println!("{rounds} rounds, {} actions: {outcomes:?}", outcomes.values().sum::<u64>());
    println!("{} products were batched", BATCHED.load(SeqCst));
    assert!(BATCHED.load(SeqCst) > 0 || config("").backend != Platform::Cpu);
    for kind in ["Ok", "Cancelled", "Overloaded", "OutOfMemory", "Closed", "Callback"] {
        assert!(outcomes.contains_key(kind), "no action ended as {kind}");
    }
}

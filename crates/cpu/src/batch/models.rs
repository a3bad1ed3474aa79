//! Under loom: every product is done, and nobody waits for ever.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use hlostream_ir::error::{Result, ensure};
use hlostream_model::{block_on, check, spawn};
use hlostream_pool::Task;

use super::meeting::Meeting;
use super::sync::{AtomicBool, AtomicUsize};
use super::{BatchTicket, GroupKey, GroupMember};

/// How often a product has been done to its end.
type Count = Arc<AtomicUsize>;

#[derive(Default)]
struct Cancellable(AtomicBool);

impl Task for Cancellable {
    fn priority(&self) -> usize {
        1
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.0.load(SeqCst), Cancelled, "cancelled");
        Ok(())
    }
}

/// Two executions that are on their way, and a meeting that nothing reviews by itself.
fn two_tickets(second: Option<Arc<dyn Task>>) -> (Arc<Meeting<Count>>, [BatchTicket<Count>; 2]) {
    let meeting = Meeting::new(2, drop);
    let mut tickets = [None, second].map(|task| BatchTicket::new(meeting.clone(), task));
    tickets.iter_mut().for_each(BatchTicket::set_out);
    (meeting, tickets)
}

/// Has the product at `step` done, and says how often that was.
fn product(ticket: &mut BatchTicket<Count>, step: usize) -> usize {
    let count = Count::default();
    let key = GroupKey { step, weights_address: 0 };
    let multiply = |_: &Arc<dyn Task>, members: &[GroupMember<Count>]| {
        members.iter().for_each(|member| _ = member.work.fetch_add(1, SeqCst));
        Ok(())
    };
    let work = || count.clone();
    block_on(poll_fn(|cx| ticket.poll_product(cx.waker(), key, work, multiply))).unwrap();
    count.load(SeqCst)
}

fn much_later() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

#[test]
fn executions_at_different_steps_each_get_every_product_once() {
    check(|| {
        let (_, [mut first, mut second]) = two_tickets(None);
        let other = spawn(move || [1, 0].map(|step| product(&mut second, step)));
        assert_eq!([0, 1].map(|step| product(&mut first, step)), [1, 1]);
        drop(first);
        assert_eq!(other.join().unwrap(), [1, 1]);
    });
}

#[test]
fn one_that_parks_or_ends_releases_those_who_wait_for_it() {
    for ends in [false, true] {
        check(move || {
            let (_, [mut first, mut second]) = two_tickets(None);
            let other = spawn(move || {
                if ends {
                    return None;
                }
                second.park();
                Some(second)
            });
            assert_eq!(product(&mut first, 0), 1);
            other.join().unwrap();
        });
    }
}

#[test]
fn reviews_may_come_at_any_time() {
    check(|| {
        let (meeting, [mut first, mut second]) = two_tickets(None);
        let reviewer = spawn(move || [(); 2].map(|()| meeting.review(much_later())));
        let other = spawn(move || product(&mut second, 0));
        assert_eq!(product(&mut first, 0), 1);
        drop(first);
        assert_eq!(other.join().unwrap(), 1);
        reviewer.join().unwrap();
    });
}

#[test]
fn a_member_that_is_cancelled_leaves_the_other_its_product() {
    check(|| {
        let task = Arc::new(Cancellable::default());
        let (_, [mut first, mut second]) = two_tickets(Some(task.clone()));
        let canceller = spawn(move || task.0.store(true, SeqCst));
        let other = spawn(move || product(&mut second, 0));
        assert!(product(&mut first, 0) >= 1);
        drop(first);
        other.join().unwrap();
        canceller.join().unwrap();
    });
}

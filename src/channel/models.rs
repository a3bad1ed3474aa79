//! Tokens and byte budgets under the model checker.

use std::future::pending;
use std::sync::Arc;

use futures::FutureExt;

use super::{Account, Budget, Resolver};
use crate::error::{ErrorKind, Result, err};
use crate::host::model::{block_on, check, spawn};

fn kind(outcome: Result<()>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

#[test]
fn cancelling_wakes_parked_work_and_the_first_reason_stands() {
    check(|| {
        let resolver = Resolver::new(None);
        let token = resolver.token();
        let other = resolver.token();
        let work = spawn(move || {
            let outcome = block_on(resolver.unless_cancelled(pending()));
            resolver.resolve(outcome);
            kind(resolver.check())
        });
        let deadline = spawn(move || other.cancel_with(|| err!(DeadlineExceeded, "late")));
        token.cancel();
        assert_eq!(kind(block_on(token)), work.join().unwrap());
        deadline.join().unwrap();
    });
}

#[test]
fn work_fails_exactly_if_its_cancellation_has_doomed_it() {
    check(|| {
        let resolver = Resolver::new(None);
        let token = resolver.token();
        let work = spawn(move || resolver.resolve(resolver.check_at_end()));
        token.cancel();
        let is_doomed = token.is_doomed();
        work.join().unwrap();
        assert_eq!(block_on(token).is_err(), is_doomed);
    });
}

#[test]
fn clones_resolve_alike_whether_the_work_ends_or_is_dropped() {
    for (resolves, expected) in [(true, None), (false, Some(ErrorKind::Internal))] {
        check(move || {
            let resolver = Resolver::new(None);
            let token = resolver.token();
            let clone = resolver.token();
            let waiter = spawn(move || kind(block_on(clone)));
            let work = spawn(move || resolves.then(|| resolver.resolve(Ok(()))));
            token.clone().now_or_never();
            token.cancel();
            assert_eq!((kind(block_on(token)), waiter.join().unwrap()), (expected, expected));
            work.join().unwrap();
        });
    }
}

/// An account that holds one message of `bytes`.
fn holding(budget: &Arc<Budget>, bytes: usize) -> Arc<Account> {
    let accounts = [budget.open_account()];
    assert!(Account::try_reserve(&accounts, bytes).is_ok());
    accounts[0].clone()
}

fn produce(accounts: &[&Arc<Account>], bytes: usize) -> impl FnOnce() + use<> {
    let mut accounts: Vec<_> = accounts.iter().copied().cloned().collect();
    Account::sort(&mut accounts);
    let thread = spawn(move || block_on(Account::reserve(&accounts, bytes)));
    || thread.join().unwrap()
}

#[test]
fn a_producer_resumes_however_its_full_account_gets_room() {
    let reliefs: [fn(&Budget, &Account); 4] = [
        |_, account| assert!(account.take(8)),
        |_, account| account.close(),
        |budget, _| budget.discard_queued(),
        |budget, account| {
            account.feed_callback();
            budget.stop_callbacks();
        },
    ];
    for relieve in reliefs {
        check(move || {
            let budget = Budget::new(100, 10);
            let account = holding(&budget, 8);
            let join = produce(&[&account], 8);
            relieve(&budget, &account);
            join();
            account.close();
            let figures = budget.statistics();
            assert_eq!((figures.queued_bytes, figures.high_water_bytes), (0, 8));
            assert_eq!(figures.delivered_messages + figures.discarded_messages, 2);
        });
    }
}

#[test]
fn a_producer_resumes_when_a_full_receiver_or_its_own_account_empties() {
    for own_reader in [false, true] {
        check(move || {
            let budget = Budget::new(10, 10);
            let own = holding(&budget, 2);
            let stalled = holding(&budget, 8);
            let join = produce(&[&own], 4);
            if own_reader {
                assert!(own.take(2))
            } else {
                stalled.close()
            }
            join();
            assert_eq!(budget.statistics().queued_bytes, if own_reader { 12 } else { 6 });
        });
    }
}

#[test]
fn a_producer_with_two_subscribers_reserves_with_both_or_neither() {
    check(|| {
        let budget = Budget::new(100, 10);
        let first = holding(&budget, 8);
        let second = holding(&budget, 8);
        let join = produce(&[&first, &second], 8);
        let reader = spawn(move || second.take(8));
        assert!(first.take(8) && reader.join().unwrap());
        join();
        let figures = budget.statistics();
        assert_eq!((figures.queued_bytes, figures.high_water_bytes), (16, 16));
    });
}

#[test]
fn a_cancelled_producer_reserves_nothing_and_strands_nobody() {
    check(|| {
        let budget = Budget::new(100, 10);
        let account = holding(&budget, 8);
        let join = produce(&[&account], 4);
        let accounts = [account.clone()];
        let cancelled = spawn(move || Account::reserve(&accounts, 4).now_or_never().is_some());
        assert!(account.take(8));
        let reserved = cancelled.join().unwrap();
        join();
        assert_eq!(budget.statistics().queued_bytes, if reserved { 8 } else { 4 });
    });
}

#[test]
fn shutdown_wakes_when_a_callback_finishes_or_is_dropped() {
    for finishes in [true, false] {
        check(move || {
            let budget = Budget::new(100, 10);
            let account = holding(&budget, 8);
            account.feed_callback();
            let callback =
                spawn(move || if finishes { assert!(account.take(8)) } else { account.close() });
            block_on(budget.callbacks_settled());
            assert_eq!(budget.statistics().queued_bytes, 0);
            callback.join().unwrap();
        });
    }
}

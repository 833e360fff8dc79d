//! Who is served, and who waits behind whom. A waiter's pid is its ticket.

use std::cell::Cell;

use super::*;
use crate::model::GpuIndex;
use crate::model::text::join;
use crate::peers::claims::Member;
use crate::peers::claims::entry::Kind;
use crate::peers::claims::need::emptiest;
use crate::testing::set;

const ADA: u32 = 1;
const BEN: u32 = 2;
const EVE: u32 = 3;
const WHOLE: GpuShare = GpuShare::OneOf(1);
const HALF: GpuShare = GpuShare::OneOf(2);

fn process(pid: u64) -> ProcessId {
    format!("{pid}-1").parse().unwrap()
}

fn holds(user: u32, gpu: usize) -> Holder {
    Holder { process: process(900 + gpu as u64), user, gpu: ClaimKey(gpu), part: 0, share: WHOLE }
}

/// A task that wants one whole GPU of `among`, and whose turn began when it came.
fn task(user: u32, ticket: u64, among: &str) -> Waiter {
    let standing = Standing { process: process(ticket), user, ticket, turn: Turn::from_arrival(ticket, 1) };
    let kind = Kind::Waiting { ticket, wanted: 1, among: set(among) };
    Waiter {
        entry: Entry::new(standing.process, WHOLE, kind),
        standing,
        wanted: 1,
        among: set(among),
        share: WHOLE,
        is_aside: false,
    }
}

impl Waiter {
    fn wanting(self, wanted: usize) -> Self {
        Self { wanted, ..self }
    }

    fn sharing(self, share: GpuShare) -> Self {
        Self { share, ..self }
    }

    fn with_turn(mut self, change: impl Fn(&mut Turn)) -> Self {
        change(&mut self.standing.turn);
        self
    }

    fn member(&self) -> Member {
        let granted = self.among.iter().map(|key| (GpuIndex(key.0), key)).collect();
        Member { process: self.standing.process, granted, wanted: self.wanted }
    }

    fn look(&self, queue: Queue, is_awake: impl Fn(&Entry) -> bool) -> Look {
        queue.look(&Need { members: &[self.member()], share: self.share }, self.standing, is_awake)
    }

    /// The parts that it would take, as `GPU.PART`, or why it waits.
    fn outcome(&self, look: &Look) -> String {
        if let Some(obstacle) = look.obstacle {
            return obstacle.to_string();
        }
        let need = Need { members: &[self.member()], share: self.share };
        let parts = need.allot(&look.ledger, &look.open, &emptiest).unwrap().concat();
        join(parts.iter().map(|part| format!("{}.{}", part.gpu, part.number)), " ")
    }

    fn finds(&self, holders: &[Holder], waiters: &[Waiter]) -> String {
        self.outcome(&self.look(queue(holders, waiters), |_| true))
    }
}

fn queue(holders: &[Holder], waiters: &[Waiter]) -> Queue {
    Queue { holders: holders.into(), waiters: waiters.into(), rooms: BTreeMap::new() }
}

fn pids<'a>(processes: impl IntoIterator<Item = &'a ProcessId>) -> Vec<i32> {
    processes.into_iter().map(|process| process.pid).collect()
}

#[test]
fn a_task_takes_what_no_holder_has() {
    let me = task(ADA, 50, "0-2");
    assert_eq!(me.finds(&[holds(BEN, 0)], &[]), "1.0");
    assert_eq!(me.clone().wanting(2).finds(&[holds(BEN, 1)], &[]), "0.0 2.0");
    assert_eq!(me.wanting(2).finds(&[holds(BEN, 0), holds(ADA, 1)], &[]), "needs 2, 1 free");
}

#[test]
fn one_users_tasks_are_served_in_the_order_in_which_they_came() {
    let me = task(ADA, 50, "0-1");
    assert_eq!(me.finds(&[], &[task(ADA, 60, "0-1"), task(ADA, 70, "0-1")]), "0.0");
    assert_eq!(me.finds(&[], &[task(ADA, 40, "0-1")]), "1.0");
    assert_eq!(me.finds(&[], &[task(ADA, 40, "0-1"), task(ADA, 30, "0-1")]), "behind pid 40");
    let overdue = task(ADA, 60, "0").with_turn(|turn| turn.is_overdue = true);
    assert_eq!(me.finds(&[], &[overdue]), "0.0");
}

#[test]
fn of_two_tasks_that_came_at_once_exactly_one_goes_first() {
    let first = task(ADA, 50, "0");
    let mut second = task(ADA, 51, "0");
    second.standing.ticket = 50;
    assert_eq!(first.finds(&[], std::slice::from_ref(&second)), "0.0");
    assert_eq!(second.finds(&[], &[first]), "behind pid 50");
}

#[test]
fn a_large_claim_keeps_its_gpus_from_later_tasks_but_no_others() {
    let (holders, large) = ([holds(ADA, 0)], [task(ADA, 40, "0-1").wanting(2)]);
    assert_eq!(task(ADA, 50, "0-1").finds(&holders, &large), "behind pid 40");
    assert_eq!(task(ADA, 50, "0-2").finds(&holders, &large), "2.0");
    assert_eq!(task(ADA, 50, "3").finds(&holders, &large), "3.0");
    // Its list was too long to post, so it may be waiting for any GPU.
    assert_eq!(task(ADA, 50, "3").finds(&holders, &[task(ADA, 40, "")]), "behind pid 40");
}

#[test]
fn nothing_is_kept_for_a_waiter_that_an_idle_node_could_not_serve() {
    for (among, wanted) in [("0-1", 3), ("", 3), ("0", 4096)] {
        assert_eq!(task(ADA, 50, "0-1").finds(&[], &[task(EVE, 40, among).wanting(wanted)]), "0.0", "{among} {wanted}");
    }
}

#[test]
fn a_gpu_that_is_kept_for_one_waiter_is_not_counted_on_by_the_next() {
    let waiters = [task(ADA, 30, "0-1").wanting(2), task(ADA, 40, "1-2")];
    assert_eq!(task(ADA, 50, "1-3").finds(&[holds(ADA, 0)], &waiters), "3.0");
}

#[test]
fn among_users_the_overdue_go_first_then_who_holds_least_then_the_longest_turn() {
    let me = task(ADA, 50, "0");
    let (earlier, later) = (task(BEN, 40, "0"), task(BEN, 60, "0"));
    let overdue = |waiter: &Waiter| waiter.clone().with_turn(|turn| turn.is_overdue = true);
    for (me, holders, other, expected) in [
        (&me, &[][..], &earlier, "behind pid 40"),
        (&me, &[], &later, "0.0"),
        (&me, &[], &earlier.clone().with_turn(|turn| turn.since = 55), "0.0"),
        (&me, &[holds(BEN, 1)], &earlier, "0.0"),
        (&me, &[holds(ADA, 1)], &later, "behind pid 60"),
        (&me, &[holds(ADA, 1), holds(BEN, 2), holds(BEN, 3)], &earlier, "0.0"),
        (&me, &[holds(BEN, 1)], &overdue(&later), "behind pid 60"),
        (&overdue(&me), &[holds(ADA, 1)], &earlier, "0.0"),
    ] {
        assert_eq!(me.finds(holders, std::slice::from_ref(other)), expected, "{holders:?} {other:?}");
    }
}

#[test]
fn a_task_behind_one_of_its_own_users_yields_to_another_users_first() {
    let me = task(ADA, 50, "0-1");
    assert_eq!(me.finds(&[], &[task(ADA, 40, "0-1"), task(BEN, 60, "0-1")]), "behind pid 60");
    // This earlier task waits for only some of the same GPUs, so both have a turn.
    assert_eq!(me.finds(&[], &[task(ADA, 40, "0"), task(BEN, 60, "0-1")]), "1.0");
}

#[test]
fn a_look_names_the_predecessor_and_the_waiters_that_could_start() {
    let waiters = [
        task(ADA, 30, "0-3"),
        task(ADA, 10, "0-3"),
        task(BEN, 20, "3,7").wanting(2),
        task(EVE, 25, "7"),
        task(ADA, 60, "0-3"),
    ];
    let look = task(ADA, 50, "0-3").look(queue(&[holds(EVE, 7)], &waiters), |_| true);
    let Predecessor { entry, count } = look.predecessor.unwrap();
    assert_eq!((entry.process.pid, count), (30, 2));
    assert_eq!(pids(&look.earlier), [10, 20, 30]);
    assert_eq!(pids(look.ahead.iter().map(|entry| &entry.process)), [10, 20, 30]);
    assert_eq!(pids(&look.able), [10, 30]);
}

#[test]
fn a_stopped_waiter_blocks_nobody() {
    let me = task(ADA, 50, "0");
    let waiters = [task(ADA, 30, "0"), task(ADA, 40, "0")];
    let look = me.look(queue(&[], &waiters), |entry| entry.process.pid == 30);
    assert_eq!(me.outcome(&look), "behind pid 30");
    assert_eq!(look.predecessor.unwrap().entry.process.pid, 30);

    let look = me.look(queue(&[], &waiters), |_| false);
    assert_eq!(me.outcome(&look), "0.0");
    assert!(look.predecessor.is_none());
}

#[test]
fn a_long_queue_is_checked_only_until_the_task_cannot_fit() {
    let waiters: Vec<_> = (1..=100).map(|ticket| task(BEN, ticket, "0-1")).collect();
    let checked = Cell::new(0);
    let is_awake = |_: &Entry| {
        checked.set(checked.get() + 1);
        true
    };
    let me = task(ADA, 500, "0-1");
    assert_eq!(me.outcome(&me.look(queue(&[], &waiters), is_awake)), "behind pid 2");
    assert_eq!(checked.get(), 2);
}

#[test]
fn tasks_share_a_gpu_only_if_they_divide_it_alike() {
    let me = task(ADA, 50, "0").sharing(HALF);
    let half = Holder { share: HALF, ..holds(BEN, 0) };
    assert_eq!(me.finds(&[half], &[]), "0.1");
    assert_eq!(me.finds(&[Holder { share: GpuShare::OneOf(3), ..half }], &[]), "needs 1, 0 free");
    assert_eq!(me.finds(&[half], &[task(ADA, 40, "0").sharing(HALF)]), "behind pid 40");
    assert_eq!(task(ADA, 50, "0-1").sharing(HALF).finds(&[half], &[]), "1.0");
}

#[test]
fn the_ranks_of_a_waiting_job_may_share_one_gpu_where_a_single_task_may_not() {
    let me = task(ADA, 50, "0-1").sharing(HALF);
    let two_halves = task(ADA, 40, "0").sharing(HALF).wanting(2);
    let two_ranks = two_halves.clone().with_turn(|turn| turn.ranks = 2);
    assert_eq!(pids(&me.look(queue(&[], &[two_ranks]), |_| true).able), [40]);
    assert_eq!(pids(&me.look(queue(&[], &[two_halves]), |_| true).able), [0; 0]);
}

#[test]
fn a_claim_by_memory_fits_into_what_is_left_after_the_waiters_ahead() {
    let by_memory = |ticket, size| task(ADA, ticket, "0").sharing(GpuShare::Mebibytes(size));
    let outcome = |me: Waiter, waiters: &[Waiter]| {
        let holder = Holder { share: GpuShare::Mebibytes(300), ..holds(BEN, 0) };
        let rooms = [(ClaimKey(0), Room { free: 700, ..Room::all_free(1000) })].into();
        me.outcome(&me.look(Queue { rooms, ..queue(&[holder], waiters) }, |_| true))
    };
    assert_eq!(outcome(by_memory(50, 700), &[]), "0.300");
    assert_eq!(outcome(by_memory(50, 701), &[]), "needs 1, 0 free");
    assert_eq!(outcome(by_memory(50, 500), &[by_memory(40, 200)]), "0.500");
    assert_eq!(outcome(by_memory(50, 501), &[by_memory(40, 200)]), "behind pid 40");
}

#[test]
fn a_claim_that_would_not_fit_if_every_claim_ended_stands_aside() {
    let by_memory = |ticket, size| task(ADA, ticket, "0").sharing(GpuShare::Mebibytes(size));
    let aside = |ticket, size| Waiter { is_aside: true, ..by_memory(ticket, size) };
    let look = |me: &Waiter, waiters: &[Waiter]| {
        let rooms = [(ClaimKey(0), Room { total: 1000, without_claims: 800, free: 700 })].into();
        me.look(Queue { rooms, ..queue(&[], waiters) }, |_| true)
    };
    assert!(!look(&by_memory(50, 800), &[]).is_aside());
    let large = look(&by_memory(50, 801), &[aside(20, 801), aside(30, 900), by_memory(40, 801)]);
    assert!(large.is_aside());
    assert_eq!(large.predecessor.unwrap().entry.process.pid, 20);

    let small = by_memory(50, 100);
    assert_eq!(small.outcome(&look(&small, &[aside(40, 801)])), "0.0");
    assert_eq!(small.outcome(&look(&small, &[by_memory(40, 800)])), "behind pid 40");
    assert_eq!(task(ADA, 50, "0").finds(&[], &[aside(40, 801)]), "0.0");
}

#[test]
fn a_waiter_is_overdue_once_ten_later_tasks_have_been_served() {
    let me = task(ADA, 50, "0");
    let look_at = |holder: u64, waiters: &[Waiter]| {
        me.look(queue(&[Holder { process: process(holder), ..holds(BEN, 0) }], waiters), |_| true)
    };
    let mut overtakes = Overtakes::default();
    // The first holder and the earlier waiter were there before it, and one holder counts once.
    overtakes.observe(&look_at(30, &[task(BEN, 40, "0")]), true);
    for holder in [30, 40, 61, 61, 62, 63, 64, 65, 66, 67, 68, 69] {
        overtakes.observe(&look_at(holder, &[]), true);
    }
    // While it waits behind a task of its own user's, it is that one which is overtaken.
    overtakes.observe(&look_at(70, &[]), false);
    overtakes.observe(&look_at(70, &[]), true);
    assert!(!overtakes.is_overdue());

    overtakes.observe(&look_at(71, &[]), true);
    assert!(overtakes.is_overdue());
    assert_eq!(overtakes.seen().count(), 13);
}

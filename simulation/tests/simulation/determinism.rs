//! Makes a process repeatable, so that the daemons need know nothing of the simulation.
//!
//! Timers are tokio's, on its paused clock. The C library's clock and randomness are replaced beneath everything else:
//! `Timestamp::now`, the order of a `HashMap`, jitter, and the branch that `select!` tries first.
#![allow(unsafe_code, reason = "two functions of the C library are replaced")]

use std::{
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    time::Instant,
};

/// What every clock shows when a run begins: a moment in 2027.
const BEGINNING: Duration = Duration::from_secs(1_800_000_000);

static ENTROPY: OnceLock<Mutex<SmallRng>> = OnceLock::new();
static BEGAN: OnceLock<Instant> = OnceLock::new();

/// For once in a process, and before anything else in it.
pub fn runtime(seed: u64) -> Runtime {
    ENTROPY.set(Mutex::new(SmallRng::seed_from_u64(!seed))).expect("a process has one run");
    let mut builder = Builder::new_current_thread();
    hold_blocking_work(builder.enable_time().start_paused(true));
    let runtime = builder.build().expect("a runtime with no I/O");
    BEGAN.get_or_init(|| runtime.block_on(async { Instant::now() }));
    runtime
}

/// The controller renders on another thread. That runs only while this one is idle, and this one waits for it.
fn hold_blocking_work(builder: &mut Builder) {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let ((start, started), (finish, finished)) = (mpsc::channel(), mpsc::channel());
    let (started, finished) = (Mutex::new(started), Mutex::new(finished));
    builder.max_blocking_threads(1).thread_keep_alive(Duration::ZERO);
    // This is called where the thread is asked for, and the next two on the thread itself.
    builder.thread_name_fn(|| format!("blocking-{}", WAITING.fetch_add(1, Ordering::SeqCst)));
    builder.on_thread_start(move || started.lock().unwrap().recv().unwrap());
    builder.on_thread_stop(move || finish.send(()).unwrap());
    builder.on_thread_park(move || {
        for _ in 0..WAITING.swap(0, Ordering::SeqCst) {
            start.send(()).unwrap();
            finished.lock().unwrap().recv().unwrap();
        }
    });
}

/// Since the run began.
pub fn elapsed() -> Duration {
    match BEGAN.get() {
        Some(began) if Handle::try_current().is_ok() => began.elapsed(),
        Some(_) | None => Duration::ZERO,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    if ENTROPY.get().is_none() {
        // SAFETY: the arguments are the caller's, for the same call.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    }
    let now = BEGINNING + elapsed();
    // SAFETY: the caller gives room for one `timespec`.
    unsafe { time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() }) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, flags: c_uint) -> ssize_t {
    match ENTROPY.get() {
        // SAFETY: the caller gives room for `length` bytes.
        Some(entropy) if length > 0 => unsafe {
            buffer.write_bytes(0, length);
            entropy.lock().unwrap().fill_bytes(std::slice::from_raw_parts_mut(buffer.cast(), length));
            length as ssize_t
        },
        // SAFETY: the arguments are the caller's, for the same call.
        Some(_) | None => unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as ssize_t },
    }
}

//! Timing by CUDA events, on the primary contexts that the training uses.
//!
//! A framework's work is on streams of its own, where an event of ours would not wait for it. So a
//! mark first lets the framework flush, then waits for the whole context, and only then records.

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUevent, CUevent_flags, CUresult};

use super::cuda::{self, Cuda};
use crate::data::event::Warning;
use crate::data::units::Seconds;
use crate::edge::device::host::{self, HostTimer};
use crate::edge::device::{Timer, Work};

/// Events give `f32` milliseconds, which grow coarse. Longer spans go by the host clock.
const LONGEST_SPAN: Seconds = Seconds(600.0);
const CONTEXT_SYMBOLS: [&str; 5] = [
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuCtxSynchronize",
];
const EVENT_SYMBOLS: [&str; 4] =
    ["cuEventCreate", "cuEventRecord", "cuEventSynchronize", "cuEventDestroy_v2"];

type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

pub struct CudaTimer {
    host: HostTimer,
    cuda: Cuda,
    /// `None` if events cannot be used, and the contexts are only waited for.
    elapsed: Option<Elapsed>,
    /// Devices on which the training has no context yet.
    awaited: Vec<usize>,
    contexts: Vec<Context>,
    /// The host's time and ours at the last mark.
    last: (Seconds, Seconds),
}

impl CudaTimer {
    /// Times the `certain` devices from now on, and each of the `possible` once it is in use.
    pub fn new(
        cuda: Cuda,
        host: HostTimer,
        certain: &[usize],
        possible: &[usize],
    ) -> Result<Self, String> {
        cuda::require(&CONTEXT_SYMBOLS)?;
        let contexts =
            certain.iter().map(|&index| Context::retain(cuda, index).map_err(cuda::describe));
        let awaited = possible.iter().copied().filter(|index| !certain.contains(index)).collect();
        let (elapsed, now) = (find_events(cuda).ok(), host::now());
        Ok(CudaTimer {
            host,
            cuda,
            elapsed,
            awaited,
            contexts: contexts.collect::<Result<_, _>>()?,
            last: (now, now),
        })
    }

    /// The slowest device's time since the last mark, if every device has one.
    fn span(&mut self) -> Result<Option<Seconds>, DriverError> {
        for index in self.awaited.extract_if(.., |index| self.cuda.is_active(*index)) {
            self.contexts.push(Context::retain(self.cuda, index)?);
        }
        for context in &self.contexts {
            context.enter(result::ctx::synchronize)?;
        }
        let Some(elapsed) = self.elapsed else { return Ok(None) };
        let spans: Result<Vec<_>, _> =
            self.contexts.iter_mut().map(|context| context.record(elapsed)).collect();
        // The waiting has been done, so the host clock serves as well from here on.
        let spans = spans.inspect_err(|_| self.elapsed = None).unwrap_or_default();
        let spans: Option<Vec<Seconds>> = spans.into_iter().collect();
        Ok(spans.and_then(|spans| spans.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))))
    }

    pub fn has_events(&self) -> bool {
        self.elapsed.is_some()
    }
}

impl Timer for CudaTimer {
    fn mark(&mut self, done: Work) -> (Seconds, Option<Warning>) {
        let (_, mut fault) = self.host.mark(done);
        let span = self.span().unwrap_or_else(|error| {
            let message = format!(
                "waiting for the GPU failed ({}), so this run is timed by the host clock and will \
                 not teach the tuner. Check the GPU with `leanburn doctor`.",
                cuda::describe(error)
            );
            fault = Some(Warning::new("device_wait", message));
            None
        });
        let now = host::now();
        let host_span = now - self.last.0;
        self.last =
            (now, self.last.1 + span.filter(|_| host_span < LONGEST_SPAN).unwrap_or(host_span));
        (self.last.1, fault)
    }
}

/// Says why there can be no events, if there cannot.
pub fn check_events(cuda: Cuda) -> Result<(), String> {
    cuda::require(&CONTEXT_SYMBOLS).and(find_events(cuda)).map(drop)
}

fn find_events(_loaded: Cuda) -> Result<Elapsed, String> {
    cuda::require(&EVENT_SYMBOLS)?;
    // SAFETY: both functions have this signature in cuda.h.
    unsafe { cuda::first_of(&["cuEventElapsedTime_v2", "cuEventElapsedTime"]) }
}

/// A reference to a device's primary context, with the event of the last mark.
struct Context {
    device: CUdevice,
    handle: CUcontext,
    event: Option<CUevent>,
}

// SAFETY: the driver lets any thread use a context and its events, once it is made current there.
unsafe impl Send for Context {}

impl Context {
    fn retain(cuda: Cuda, index: usize) -> Result<Context, DriverError> {
        let device = cuda.device(index)?;
        // SAFETY: `device` came from the driver.
        Ok(Context { device, handle: unsafe { result::primary_ctx::retain(device) }?, event: None })
    }

    /// Runs `work` in this context, and leaves the thread in the one that it had.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T, DriverError>) -> Result<T, DriverError> {
        let before = result::ctx::get_current()?.unwrap_or(std::ptr::null_mut());
        // SAFETY: the context is retained.
        unsafe { result::ctx::set_current(self.handle) }?;
        let outcome = work();
        // SAFETY: this was the thread's context a moment ago, or null for none.
        unsafe { result::ctx::set_current(before) }?;
        outcome
    }

    fn record(&mut self, elapsed: Elapsed) -> Result<Option<Seconds>, DriverError> {
        // Any other flags may turn timing off.
        let event = self.enter(|| result::event::create(CUevent_flags::CU_EVENT_DEFAULT))?;
        let earlier = self.event.replace(event);
        self.enter(|| {
            // SAFETY: both events are live and of this context, and `earlier` is not used again.
            unsafe {
                let waited = result::event::record(event, std::ptr::null_mut())
                    .and_then(|()| sys::cuEventSynchronize(event).result());
                let Some(earlier) = earlier else { return waited.map(|()| None) };
                let mut milliseconds = 0.0;
                let timed =
                    waited.and_then(|()| elapsed(&raw mut milliseconds, earlier, event).result());
                timed
                    .and(result::event::destroy(earlier))
                    .map(|()| Some(Seconds(f64::from(milliseconds) / 1e3)))
            }
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            // SAFETY: the event is live, and is not used again.
            let _ = self.enter(|| unsafe { result::event::destroy(event) });
        }
        // SAFETY: this gives back the one reference that `retain` took.
        let _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

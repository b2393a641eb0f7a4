//! Timing by CUDA events, on the primary contexts that the training uses.
//!
//! A framework's work is on streams of its own, where an event of ours would not wait for it. So
//! the timer waits for the whole context, and only then records.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::cuda::{Context, Cuda, CudaError, call};
use crate::device::host;
use crate::types::units::Seconds;
use crate::types::warning::{Warning, WarningKind};

/// Events give `f32` milliseconds, which grow coarse. Longer spans go by the host clock.
const LONGEST_SPAN: Seconds = Seconds(600.0);
const CONTEXT_FUNCTIONS: [&str; 4] =
    ["cuDevicePrimaryCtxRetain", "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxSynchronize"];
const EVENT_FUNCTIONS: [&str; 5] = [
    "cuEventCreate",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuEventDestroy_v2",
    "cuEventElapsedTime",
];

pub struct CudaTimer {
    cuda: Cuda,
    /// Without events, the contexts are only waited for.
    has_events: bool,
    /// Devices on which the training has no context yet.
    awaited: Vec<usize>,
    contexts: Vec<Timed>,
    /// The host's time and ours at the last mark.
    last: (Seconds, Seconds),
}

impl CudaTimer {
    /// Times the `certain` devices from now on, and each of the `possible` once it is in use.
    pub fn new(cuda: Cuda, certain: &[usize], possible: &[usize]) -> Result<Self, CudaError> {
        cuda.require(&CONTEXT_FUNCTIONS)?;
        let contexts = certain.iter().map(|&index| Timed::new(cuda, index));
        let awaited = possible.iter().copied().filter(|index| !certain.contains(index)).collect();
        let (has_events, now) = (check_events(cuda).is_ok(), host::now());
        Ok(CudaTimer {
            cuda,
            has_events,
            awaited,
            contexts: contexts.collect::<Result<_, _>>()?,
            last: (now, now),
        })
    }

    /// The slowest device's time since the last mark, if every device has one.
    fn span(&mut self) -> Result<Option<Seconds>, CudaError> {
        for index in self.awaited.extract_if(.., |index| self.cuda.is_active(*index)) {
            self.contexts.push(Timed::new(self.cuda, index)?);
        }
        self.contexts.iter().try_for_each(|timed| timed.context.wait())?;
        if !self.has_events {
            return Ok(None);
        }
        let spans: Result<Vec<_>, _> = self.contexts.iter_mut().map(Timed::record).collect();
        // The waiting has been done, so the host clock serves as well from here on.
        let spans = spans.inspect_err(|_| self.has_events = false).unwrap_or_default();
        let spans: Option<Vec<Seconds>> = spans.into_iter().collect();
        Ok(spans.and_then(|spans| spans.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))))
    }

    pub fn has_events(&self) -> bool {
        self.has_events
    }
    /// Waits for the queued work, and tells the time.
    pub fn wait(&mut self) -> (Seconds, Option<Warning>) {
        let mut fault = None;
        let span = self.span().unwrap_or_else(|error| {
            let message = format!(
                "waiting for the GPU failed ({error}), so this run is timed by the host clock and \
                 will not teach the tuner. Check the GPU with `leanburn doctor`."
            );
            fault = Some(Warning::new(WarningKind::DeviceWait, message));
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
pub fn check_events(cuda: Cuda) -> Result<(), CudaError> {
    cuda.require(&CONTEXT_FUNCTIONS)?;
    cuda.require(&EVENT_FUNCTIONS)
}

/// A context, with the event of the last mark.
struct Timed {
    context: Context,
    event: Option<CUevent>,
}

// SAFETY: the driver lets any thread use an event, once its context is current there.
unsafe impl Send for Timed {}

impl Timed {
    fn new(cuda: Cuda, index: usize) -> Result<Timed, CudaError> {
        Ok(Timed { context: Context::retain(cuda, index)?, event: None })
    }

    fn record(&mut self) -> Result<Option<Seconds>, CudaError> {
        // SAFETY: both events are live and of this context, and `earlier` is not used again.
        self.context.enter(|cuda| unsafe {
            let (mut event, mut milliseconds) = (null_mut(), 0.0);
            // Any other flags may turn timing off.
            call!(cuda, cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            let earlier = self.event.replace(event);
            let waited = call!(cuda, cuEventRecord(event, null_mut()))
                .and_then(|()| call!(cuda, cuEventSynchronize(event)));
            let Some(earlier) = earlier else { return waited.map(|()| None) };
            let timed = waited
                .and_then(|()| call!(cuda, cuEventElapsedTime(&mut milliseconds, earlier, event)));
            timed.and(call!(cuda, cuEventDestroy_v2(earlier)))?;
            Ok(Some(Seconds(f64::from(milliseconds) / 1e3)))
        })
    }
}

impl Drop for Timed {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            // SAFETY: the event is live, and is not used again.
            let _ = self.context.enter(|cuda| unsafe { call!(cuda, cuEventDestroy_v2(event)) });
        }
    }
}

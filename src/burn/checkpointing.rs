//! burn's gradient checkpointing as a setting.

use std::sync::OnceLock;

use ::burn::module::{Flag, Module, ModuleMapper, ModuleVisitor, Param};
use ::burn::optim::GradientsParams;
use ::burn::tensor::{Device, GradientCheckpointingStrategy as Strategy, Tensor};

use super::device::location;
use super::{host_memory, sameness};
use crate::device::training_device::Location;
use crate::types::setting::{CHECKPOINTING, Candidate, Declaration};
use crate::{BoxError, Run};

/// On the CPU, turning it off needs room for this many times the memory that the steps have taken with it.
const HEADROOM: u64 = 4;
/// burn recomputes only the cheap operations, so a step without them is expected to take this share of the time.
const TIME_WITHOUT: f64 = 0.9;

const UNLIKE_ITS_COPY: &str = "a copy of the model would train differently, since a part of it is distributed, or is frozen by \
                               `valid` or `set_require_grad`. Freeze it with `freeze`, or turn checkpointing off yourself.";

/// Turns burn's gradient checkpointing off while the step fits in memory and is cheaper without it.
#[derive(Debug)]
pub struct Checkpointing<'run> {
    run: &'run Run,
    own: Strategy,
    /// `None` if there is nothing to tune.
    setting: Option<usize>,
    /// The host's memory before the first step, if that is where the steps are computed.
    resident_bytes: Option<u64>,
    has_room: OnceLock<bool>,
}

impl<'run> Checkpointing<'run> {
    /// Declares the setting, if `device` has gradient checkpointing. Call it before the first step.
    pub fn new(run: &'run Run, device: &Device) -> Self {
        let own = device.gradient_checkpointing_strategy().unwrap_or(Strategy::Disabled);
        let value = |label: &str, time: f64, memory| Candidate {
            label: label.to_owned(),
            log_time: time.ln(),
            memory: Some(memory),
            ..Candidate::default()
        };
        let values = vec![value("on", 1.0, 0.0), value("off", TIME_WITHOUT, 1.0)];
        let declaration = Declaration { name: CHECKPOINTING.into(), values, settling_steps: 1 };
        Checkpointing {
            run,
            own,
            setting: (own != Strategy::Disabled).then(|| run.declare(declaration)).flatten(),
            resident_bytes: (location(device) == Location::Cpu).then(host_memory::resident_bytes),
            has_room: OnceLock::new(),
        }
    }

    /// Calls `gradients` with the model and the strategy of this step, and returns its gradients and loss. Step your
    /// own model with them.
    ///
    /// Give each input that strategy, with `with_gradient_checkpointing_strategy`. If the call fails without
    /// checkpointing, it is made again with it. It may use [`accumulate`](super::accumulate).
    ///
    /// # Errors
    ///
    /// If `gradients` fails with your own strategy.
    pub fn step<M: Module>(
        &self,
        model: &M,
        mut gradients: impl FnMut(&M, Strategy) -> Result<(GradientsParams, Tensor<1>), BoxError>,
    ) -> Result<(GradientsParams, Tensor<1>), BoxError> {
        let Some(setting) = self.setting else { return gradients(model, self.own) };
        self.run.retrying(|is_last_try| {
            if is_last_try || self.run.level(setting) == 0 {
                return gradients(model, self.own);
            }
            if !*self.has_room.get_or_init(|| self.has_room_on_host()) {
                return Err(host_memory::NO_ROOM.into());
            }
            // The copy shares the weights, has no checkpointing, and has running statistics of its own.
            let copy = model.valid().train();
            if Modes::of(&copy) != Modes::of(model) {
                self.run.keep(CHECKPOINTING, UNLIKE_ITS_COPY);
                return gradients(model, self.own);
            }
            let (found, loss) = gradients(&copy, Strategy::Disabled)?;
            if !sameness::is_finite(&copy, &found)? {
                return gradients(model, self.own);
            }
            // A clone shares the running statistics, so this gives the model those of the copy.
            model.clone().map(&mut State::of(&copy.valid()));
            Ok((found, loss))
        })
    }

    fn has_room_on_host(&self) -> bool {
        let taken = |before| host_memory::peak_bytes().saturating_sub(before);
        self.resident_bytes.is_none_or(|before| host_memory::has_room(HEADROOM * taken(before)))
    }
}

/// How each of a model's tensors and layers takes part in a training.
#[derive(Default, PartialEq)]
struct Modes(Vec<bool>);

impl Modes {
    fn of(model: &impl Module) -> Modes {
        let mut modes = Modes::default();
        model.visit(&mut modes);
        modes
    }
}

impl ModuleVisitor for Modes {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let tensor = param.val();
        let is_trained = tensor.is_require_grad();
        self.0.extend([tensor.is_autodiff(), is_trained, is_trained && tensor.is_distributed()]);
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.0.push(flag.is_enabled());
    }
}

/// A model's tensors by their ids. As a mapper, it puts them in the place of those that do not train.
#[derive(Default)]
struct State(GradientsParams);

impl State {
    fn of(model: &impl Module) -> State {
        let mut state = State::default();
        model.visit(&mut state);
        state
    }
}

impl ModuleVisitor for State {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.register(param.id, param.val().without_autodiff());
    }
}

impl ModuleMapper for State {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(new) = self.0.remove::<D>(param.id) else { return param };
        param.map(|old| match old.gradient_checkpointing_strategy() {
            _ if old.is_require_grad() => old,
            Some(strategy) => new.autodiff().with_gradient_checkpointing_strategy(strategy),
            None => new,
        })
    }
}

//! `leanburn helper`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::device::helper::protocol::DEFAULT_SOCKET;
use crate::device::{self, CONTROL_VARIABLE};
use crate::helper::{self, Settings};
use crate::{Error, PowerControl, Result, Watts};

#[derive(clap::Args)]
#[command(
    after_help = "It runs as root, from the unit that --print-unit gives.\n\nExample: leanburn helper --group gpu-users --lowest-limit 150"
)]
pub struct Args {
    /// Where to listen. Clients find any other path in LEANBURN_HELPER
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,

    /// Only members of this group may call. The default is every local user
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// The lowest limit that a caller may set. The default is each card's own
    #[arg(long, value_name = "WATTS", value_parser = clap::value_parser!(u16).range(1..))]
    lowest_limit: Option<u16>,

    /// Pass on the CPU's energy, four times a second and in whole joules
    #[arg(long)]
    rapl: bool,

    /// Write each GPU's power, limit and lease to this file, for Prometheus's textfile collector
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,

    /// Print the systemd unit, and start nothing
    #[arg(long, exclusive = true)]
    print_unit: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.print_unit {
        super::output::print(include_bytes!("../helper/leanburn-helper.service"));
        return Ok(ExitCode::SUCCESS);
    }
    if device::allowed_control(PowerControl::Tune)? == PowerControl::Off {
        return Err(Error::input(format!(
            "{CONTROL_VARIABLE} is off, so the helper may set no limit. Unset it."
        )));
    }
    let settings = Settings {
        socket: args.socket.clone(),
        group: args.group.clone(),
        lowest_limit: args.lowest_limit.map(|watts| Watts(watts.into())),
        offers_rapl: args.rapl,
        metrics: args.metrics.clone(),
    };
    helper::serve(&settings).map(|()| ExitCode::SUCCESS)
}

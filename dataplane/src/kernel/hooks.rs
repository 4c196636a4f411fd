//! Attaching programs to devices, so that they outlive the agent and are replaced without a gap.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
};

use anyhow::Context;
use aya::{
    programs::{
        Link, LinkOrder, SchedClassifier, TcAttachType,
        links::{FdLink, PinnedLink},
        tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle},
    },
    util::KernelVersion,
};
use nix::net::if_::if_indextoname;

use super::{Program, Programs};

/// With the older tc, the filter goes first, under a handle that no other program is likely to use.
const PRIORITY: u16 = 1;
const HANDLE: TcHandle = TcHandle::new(0, 0xb11c);

/// How programs are attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mechanism {
    /// tcx on Linux 6.6 and later, netlink before.
    Auto,
    /// A tcx link, at the head of the chain.
    Tcx,
    /// A filter on the device's clsact qdisc.
    Netlink,
}

/// One direction of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hook {
    pub(crate) ifindex: u32,
    pub(super) is_egress: bool,
}

impl Hook {
    fn attach_type(self) -> TcAttachType {
        if self.is_egress { TcAttachType::Egress } else { TcAttachType::Ingress }
    }

    fn device(self) -> anyhow::Result<String> {
        Ok(if_indextoname(self.ifindex)?.into_string()?)
    }

    fn filter(self) -> anyhow::Result<SchedClassifierLink> {
        Ok(SchedClassifierLink::attached(
            &self.device()?,
            self.attach_type(),
            PRIORITY,
            HANDLE,
            None,
        )?)
    }
}

/// The trace on bpffs of an attached program.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Record {
    hook: Hook,
    is_tcx: bool,
}

impl Record {
    fn path(self, dir: &Path) -> PathBuf {
        let direction = if self.hook.is_egress { "egress" } else { "ingress" };
        let suffix = if self.is_tcx { "" } else { "-netlink" };
        dir.join(format!("{}-{direction}{suffix}", self.hook.ifindex))
    }

    fn all(dir: &Path) -> anyhow::Result<Vec<Self>> {
        let parse = |name: &str| {
            let (ifindex, rest) = name.split_once('-')?;
            let hook =
                Hook { ifindex: ifindex.parse().ok()?, is_egress: rest.starts_with("egress") };
            Some(Self { hook, is_tcx: !rest.ends_with("-netlink") })
        };
        let entries = fs::read_dir(dir)?.collect::<Result<Vec<_>, _>>()?;
        Ok(entries.iter().filter_map(|entry| parse(entry.file_name().to_str()?)).collect())
    }

    /// Detaches the program. The qdisc of a filter stays, since others may share it.
    fn detach(self, dir: &Path) -> anyhow::Result<()> {
        if self.is_tcx {
            return Ok(fs::remove_file(self.path(dir))?);
        }
        if let Err(error) = self.hook.filter().and_then(|filter| Ok(filter.detach()?)) {
            tracing::debug!(ifindex = self.hook.ifindex, "the filter is gone already: {error:#}");
        }
        Ok(fs::remove_dir(self.path(dir))?)
    }
}

/// Detaches everything that is recorded in `dir`.
pub(crate) fn detach_all(dir: &Path) -> anyhow::Result<()> {
    if dir.exists() {
        Record::all(dir)?.into_iter().try_for_each(|record| record.detach(dir))?;
    }
    Ok(())
}

/// The programs, and where this agent has attached them.
pub(crate) struct Hooks {
    programs: Programs,
    dir: PathBuf,
    is_tcx: bool,
    attached: BTreeMap<Hook, Program>,
}

impl Hooks {
    pub(crate) fn new(
        programs: Programs,
        dir: PathBuf,
        mechanism: Mechanism,
    ) -> anyhow::Result<Self> {
        let is_tcx = match mechanism {
            Mechanism::Auto => KernelVersion::current()? >= KernelVersion::new(6, 6, 0),
            chosen => chosen == Mechanism::Tcx,
        };
        Ok(Self { programs, dir, is_tcx, attached: BTreeMap::new() })
    }

    pub(crate) fn mechanism(&self) -> &'static str {
        if self.is_tcx { "tcx" } else { "netlink" }
    }

    pub(crate) fn attached(&self) -> &BTreeMap<Hook, Program> {
        &self.attached
    }

    /// Attaches a program, in the place of whichever of ours is there.
    pub(crate) fn attach(&mut self, (hook, program): (Hook, Program)) -> anyhow::Result<()> {
        if self.attached.get(&hook) == Some(&program) {
            return Ok(());
        }
        let device = hook.device()?;
        let record = Record { hook, is_tcx: self.is_tcx }.path(&self.dir);
        let attach = if self.is_tcx { attach_link } else { attach_filter };
        attach(self.programs.get(program), hook, &record)
            .with_context(|| format!("cannot attach {} to {device}", program.name()))?;
        tracing::debug!(device, program = program.name(), "attached");
        self.attached.insert(hook, program);
        Ok(())
    }

    /// Detaches from every other hook, also where an earlier agent attached.
    pub(crate) fn retain(&mut self, wanted: &BTreeMap<Hook, Program>) -> anyhow::Result<()> {
        self.attached.retain(|hook, _| wanted.contains_key(hook));
        for record in Record::all(&self.dir)? {
            if record.is_tcx != self.is_tcx || !wanted.contains_key(&record.hook) {
                record.detach(&self.dir)?;
            }
        }
        Ok(())
    }
}

fn attach_link(program: &mut SchedClassifier, hook: Hook, pin: &Path) -> anyhow::Result<()> {
    if pin.exists() {
        let link = FdLink::from(PinnedLink::from_pin(pin)?).try_into()?;
        if let Ok(id) = program.attach_to_link(link) {
            return Ok(program.take_link(id).map(drop)?);
        }
        // The link's device is gone, and another has its number.
        fs::remove_file(pin)?;
    }
    let order = TcAttachOptions::TcxOrder(LinkOrder::first());
    let id = program.attach_with_options(&hook.device()?, hook.attach_type(), order)?;
    FdLink::try_from(program.take_link(id)?)?.pin(pin)?;
    Ok(())
}

fn attach_filter(program: &mut SchedClassifier, hook: Hook, record: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(record)?;
    let device = hook.device()?;
    let id = program.attach_to_link(hook.filter()?).or_else(|_| {
        // This fails if the qdisc is there already, and any other failure shows in the next step.
        let _ = tc::qdisc_add_clsact(&device);
        let options = NlOptions { priority: PRIORITY, handle: HANDLE, classid: None };
        program.attach_with_options(&device, hook.attach_type(), TcAttachOptions::Netlink(options))
    })?;
    // Dropping it would detach the filter. It owns nothing else.
    mem::forget(program.take_link(id)?);
    Ok(())
}

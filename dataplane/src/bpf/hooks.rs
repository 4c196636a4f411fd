//! Attaching programs to devices, so that they outlive the agent and are replaced without a gap.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
};

use anyhow::Context;
use aya::{
    programs::{
        Link, LinkOrder, ProgramInfo, SchedClassifier, TcAttachType,
        links::{FdLink, PinnedLink},
        tc::{
            self, NlOptions, SchedClassifierLink, SchedClassifierLinkId, TcAttachOptions, TcHandle,
        },
    },
    util::KernelVersion,
};
use nix::net::if_::if_indextoname;

use super::{Program, Programs, syscall};

/// With the older tc, the filter has the best priority. Among equals, the last one added runs first.
const PRIORITY: u16 = 1;
/// Handles that no other program is likely to use. A filter moves to the front by changing between
/// them.
const HANDLES: [u16; 2] = [0xb11c, 0xb11d];

/// A filter of the older tc, as the kernel lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Filter {
    pub(crate) priority: u16,
    pub(crate) handle: u32,
}

impl Filter {
    /// Its handle, if it is ours.
    fn ours(self) -> Option<u16> {
        HANDLES.into_iter().find(|it| (PRIORITY, u32::from(*it)) == (self.priority, self.handle))
    }
}

/// Why a program may not see its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Misplaced {
    #[error("another program runs before it")]
    Behind,
    #[error("it has been removed")]
    Missing,
}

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
    pub(crate) is_egress: bool,
}

impl Hook {
    fn attach_type(self) -> TcAttachType {
        if self.is_egress { TcAttachType::Egress } else { TcAttachType::Ingress }
    }

    fn device(self) -> anyhow::Result<String> {
        Ok(if_indextoname(self.ifindex)?.into_string()?)
    }

    fn filter(self, handle: u16) -> anyhow::Result<SchedClassifierLink> {
        let (device, handle) = (self.device()?, TcHandle::new(0, handle));
        Ok(SchedClassifierLink::attached(&device, self.attach_type(), PRIORITY, handle, None)?)
    }

    fn remove_filter(self, handle: u16) {
        if let Err(error) = self.filter(handle).and_then(|filter| Ok(filter.detach()?)) {
            tracing::debug!(ifindex = self.ifindex, handle, "no filter to remove: {error:#}");
        }
    }

    /// The ids of the programs in its tcx chain, in order.
    fn chain(self) -> anyhow::Result<Vec<u32>> {
        let (_, chain) = SchedClassifier::query_tcx(&self.device()?, self.attach_type())?;
        Ok(chain.iter().map(ProgramInfo::id).collect())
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
        for handle in HANDLES {
            self.hook.remove_filter(handle);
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
    pub(crate) programs: Programs,
    dir: PathBuf,
    pub(crate) is_tcx: bool,
    pub(crate) attached: BTreeMap<Hook, Program>,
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

    /// Attaches a program, in the place of whichever of ours is there.
    pub(crate) fn attach(&mut self, (hook, program): (Hook, Program)) -> anyhow::Result<()> {
        if self.attached.get(&hook) == Some(&program) {
            return Ok(());
        }
        let device = hook.device()?;
        let record = Record { hook, is_tcx: self.is_tcx }.path(&self.dir);
        let attach = if self.is_tcx { attach_link } else { attach_filter };
        attach(self.programs.get(program), hook, &record)
            .with_context(|| format!("cannot attach {} to {device}", program.name))?;
        tracing::debug!(device, program = program.name, "attached");
        self.attached.insert(hook, program);
        Ok(())
    }

    /// Checks in the kernel's chain that an attached program runs first. Without tcx, that chain is
    /// the hook's `filters`.
    pub(crate) fn check(
        &self,
        hook: Hook,
        filters: &[Filter],
    ) -> anyhow::Result<Option<Misplaced>> {
        let place = if self.is_tcx {
            let ours = self.programs.ids(self.attached[&hook])?;
            hook.chain()?.iter().position(|id| ours.contains(id))
        } else {
            filters.iter().position(|filter| filter.ours().is_some())
        };
        Ok(place.map_or(Some(Misplaced::Missing), |place| (place > 0).then_some(Misplaced::Behind)))
    }

    /// Attaches a program again at the head of its chain, and only then detaches it where it was.
    pub(crate) fn move_to_front(&mut self, hook: Hook, filters: &[Filter]) -> anyhow::Result<()> {
        let program = self.attached[&hook];
        if !self.is_tcx {
            let old = filters.iter().copied().find_map(Filter::ours);
            let new = HANDLES[usize::from(old == Some(HANDLES[0]))];
            hook.remove_filter(new);
            add_filter(self.programs.get(program), hook, new)?;
            old.inspect(|old| hook.remove_filter(*old));
            return Ok(());
        }
        // The kernel takes a program only once in a chain.
        let is_in_chain = hook.chain()?.contains(&self.programs.ids(program)?[0]);
        let copy =
            if is_in_chain { self.programs.spare(program)? } else { self.programs.get(program) };
        let (link, pin) = (add_link(copy, hook)?, Record { hook, is_tcx: true }.path(&self.dir));
        if pin.exists() {
            syscall::detach_link(&pin)?;
            fs::remove_file(&pin)?;
        }
        Ok(link.pin(pin).map(drop)?)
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
    Ok(add_link(program, hook)?.pin(pin).map(drop)?)
}

fn add_link(program: &mut SchedClassifier, hook: Hook) -> anyhow::Result<FdLink> {
    let order = TcAttachOptions::TcxOrder(LinkOrder::first());
    let id = program.attach_with_options(&hook.device()?, hook.attach_type(), order)?;
    Ok(program.take_link(id)?.try_into()?)
}

fn attach_filter(program: &mut SchedClassifier, hook: Hook, record: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(record)?;
    for (handle, other) in HANDLES.into_iter().zip(HANDLES.into_iter().rev()) {
        if let Ok(id) = program.attach_to_link(hook.filter(handle)?) {
            // An agent that stopped while it moved its filter has left two.
            hook.remove_filter(other);
            return keep_filter(program, id);
        }
    }
    add_filter(program, hook, HANDLES[0])
}

fn add_filter(program: &mut SchedClassifier, hook: Hook, handle: u16) -> anyhow::Result<()> {
    let device = hook.device()?;
    // This fails if the qdisc is there already, and any other failure shows in the next step.
    let _ = tc::qdisc_add_clsact(&device);
    let options = NlOptions { priority: PRIORITY, handle: TcHandle::new(0, handle), classid: None };
    let options = TcAttachOptions::Netlink(options);
    let id = program.attach_with_options(&device, hook.attach_type(), options)?;
    keep_filter(program, id)
}

fn keep_filter(program: &mut SchedClassifier, id: SchedClassifierLinkId) -> anyhow::Result<()> {
    // Dropping it would detach the filter. It owns nothing else.
    mem::forget(program.take_link(id)?);
    Ok(())
}

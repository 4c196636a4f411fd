//! Finding conntrack's functions in the kernel's BTF, and putting them into a program's code.
//!
//! aya links no kernel functions, and its parser would take 50 MiB for the kernel's types. All that
//! is needed is two numbers, so this only counts its way through them.

#![expect(unsafe_code, reason = "calls the kernel")]

use std::{iter, os::fd::OwnedFd};

use anyhow::Context;
use aya_obj::generated::{BPF_PSEUDO_KFUNC_CALL, bpf_btf_info, bpf_cmd, bpf_insn, btf_header};
use blixt_ebpf::nat::kfunc;

use super::syscall::{self, address};

const FUNCTIONS: [(usize, &str); 2] =
    [(kfunc::CT_LOOKUP, "bpf_skb_ct_lookup"), (kfunc::CT_RELEASE, "bpf_ct_release")];
const MISSING: &str = "the kernel does not offer conntrack to BPF programs: it needs \
                       CONFIG_NF_CONNTRACK and CONFIG_DEBUG_INFO_BTF, and for a module also \
                       CONFIG_DEBUG_INFO_BTF_MODULES";

pub(super) struct Kfuncs {
    /// The type id of each of [`FUNCTIONS`].
    ids: [u32; 2],
    /// The BTF of `nf_conntrack`, if that is a module.
    pub(super) module: Option<OwnedFd>,
}

impl Kfuncs {
    /// Where the module's BTF must be in a program's `fd_array`. Zero stands for the kernel itself.
    pub(super) const MODULE_INDEX: u8 = 1;

    /// Finds the functions. Conntrack must be loaded.
    pub(super) fn find() -> anyhow::Result<Self> {
        let (_, kernel) = read_btf("vmlinux").context(MISSING)?;
        let kernel = Btf::parse(&kernel).context("the kernel's BTF is malformed")?;
        if let Some(ids) = kernel.find_functions(&Btf::default()) {
            return Ok(Self { ids, module: None });
        }
        let (module, btf) = read_btf("nf_conntrack").context(MISSING)?;
        let ids = Btf::parse(&btf).and_then(|btf| btf.find_functions(&kernel)).context(MISSING)?;
        Ok(Self { ids, module: Some(module) })
    }
}

/// Turns the calls that stand in for the functions into real ones. Without the functions, each
/// returns a null pointer, as for a tuple that conntrack does not have.
pub(super) fn link(kfuncs: Option<&Kfuncs>, code: &mut [bpf_insn]) {
    const CALL: u8 = 0x85;
    const MOVE_CONSTANT: u8 = 0xb7;
    for call in code.iter_mut().filter(|it| it.code == CALL && it.src_reg() == 0) {
        let is_called = |(number, _): &(usize, &str)| usize::try_from(call.imm) == Ok(*number);
        match (FUNCTIONS.iter().position(is_called), kfuncs) {
            (Some(index), Some(Kfuncs { ids, module })) => {
                call.set_src_reg(BPF_PSEUDO_KFUNC_CALL.try_into().expect("a small constant"));
                call.imm = ids[index].cast_signed();
                call.off = module.as_ref().map_or(0, |_| Kfuncs::MODULE_INDEX.into());
            }
            (Some(_), None) => (call.code, call.imm) = (MOVE_CONSTANT, 0),
            (None, _) => {}
        }
    }
}

/// The BTF of the kernel or of a module, by its name.
fn read_btf(wanted: &str) -> Option<(OwnedFd, Vec<u8>)> {
    // The arguments are the last id, and room for the next.
    // SAFETY: the command takes no address.
    let next = |id: &u32| unsafe {
        let mut call = [*id, 0];
        syscall::bpf(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut call).ok().map(|_| call[1])
    };
    iter::successors(next(&0), next).find_map(|id| {
        let mut call = syscall::attributes();
        call.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: the command takes no address, and returns a descriptor.
        let btf = unsafe { syscall::open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut call) }.ok()?;
        let mut name = [0; 64];
        let info = describe(&btf, &mut name, &mut [])?;
        if info.kernel_btf == 0 || name.get(..info.name_len as usize)? != wanted.as_bytes() {
            return None;
        }
        let mut data = vec![0; info.btf_size as usize];
        describe(&btf, &mut name, &mut data).map(|_| (btf, data))
    })
}

/// Reads as much of an object's name and data as there is room for.
fn describe(btf: &OwnedFd, name: &mut [u8], data: &mut [u8]) -> Option<bpf_btf_info> {
    let mut info = bpf_btf_info {
        btf: address(data.as_mut_ptr()),
        btf_size: data.len().try_into().ok()?,
        name: address(name.as_mut_ptr()),
        name_len: name.len().try_into().ok()?,
        id: 0,
        kernel_btf: 0,
    };
    let mut call = syscall::attributes();
    call.info.bpf_fd = syscall::number(btf);
    call.info.info_len = size_of_val(&info).try_into().ok()?;
    call.info.info = address(&raw mut info);
    // SAFETY: each address comes with the length of what is there.
    unsafe { syscall::bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut call) }.ok().map(|_| info)
}

/// The two sections of a BTF object, as `Documentation/bpf/btf.rst` describes them.
#[derive(Default)]
struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        use std::mem::offset_of;
        let body = bytes.get(word(bytes, offset_of!(btf_header, hdr_len))?..)?;
        let section = |at| body.get(word(bytes, at)?..)?.get(..word(bytes, at + 4)?);
        Some(Self {
            types: section(offset_of!(btf_header, type_off))?,
            strings: section(offset_of!(btf_header, str_off))?,
        })
    }

    /// The kind and the name's offset of each type.
    fn types(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut rest = self.types;
        iter::from_fn(move || {
            let (name, info) = (word(rest, 0)?, word(rest, 4)?);
            let (kind, members) = (info >> 24 & 0x7f, info & 0xff_ffff);
            let trailer = match kind {
                // An integer, a variable, a declaration's tag.
                1 | 14 | 17 => 4,
                // An array.
                3 => 12,
                // A structure, a union, a section, a 64-bit enumeration.
                4 | 5 | 15 | 19 => 12 * members,
                // An enumeration, a function's prototype.
                6 | 13 => 8 * members,
                _ => 0,
            };
            rest = rest.get(12 + trailer..)?;
            Some((kind, name))
        })
    }

    /// The ids of [`FUNCTIONS`]. A module's ids and names continue those of its `base`.
    fn find_functions(&self, base: &Self) -> Option<[u32; 2]> {
        const FUNCTION: usize = 12;
        let is_named = |offset: usize, wanted: &str| {
            let own = offset.checked_sub(base.strings.len());
            let rest = own.map_or(base.strings.get(offset..), |at| self.strings.get(at..));
            rest.is_some_and(|rest| {
                rest.get(wanted.len()) == Some(&0) && rest.starts_with(wanted.as_bytes())
            })
        };
        let mut ids = [None; 2];
        for (id, (kind, name)) in (base.types().count() + 1..).zip(self.types()) {
            if kind == FUNCTION
                && let Some(index) = FUNCTIONS.iter().position(|it| is_named(name, it.1))
            {
                ids[index] = ids[index].or(u32::try_from(id).ok());
            }
        }
        Some([ids[0]?, ids[1]?])
    }
}

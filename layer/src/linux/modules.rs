//! The ELF modules that are loaded in this process, read from their own memory.

use std::ffi::{CStr, CString};
use std::ops::{ControlFlow, Range};
use std::path::Path;

use clmem_manager::raw::loaded::{self, Visited, extent};
use clmem_report::symbols;
use libc::{Elf64_Phdr, PF_R, PF_W, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
const NT_GNU_BUILD_ID: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This library, or another copy of it.
    Clmem,
    /// A libOpenCL, also under a wheel's private name.
    Loader,
    Other,
}

impl Role {
    fn of(soname: &[u8]) -> Role {
        match soname {
            b"libclmem.so" => Role::Clmem,
            _ if soname.starts_with(b"libOpenCL.") || soname.starts_with(b"libOpenCL-") => Role::Loader,
            _ => Role::Other,
        }
    }
}

/// Its unsafe methods read the module's memory, and so ask that it stays loaded meanwhile.
#[derive(Clone, Debug)]
pub struct Module {
    pub base: usize,
    /// Empty for the program itself.
    pub name: CString,
    pub role: Role,
    headers: Vec<Elf64_Phdr>,
}

/// Grows by one with each module that is loaded.
pub fn loads_so_far() -> u64 {
    loaded::visit(|module| ControlFlow::Break(module.loads_so_far)).unwrap_or(0)
}

impl Module {
    fn read(visited: &Visited) -> Module {
        let module = Module {
            base: visited.base,
            name: visited.name.into(),
            role: Role::Other,
            headers: visited.headers.into(),
        };
        // SAFETY: the module stays loaded while it is being visited.
        let role = unsafe { module.dynamic_names(DT_SONAME) }.next().map_or(Role::Other, Role::of);
        Module { role, ..module }
    }

    /// Visits each module while none can be unloaded. `visit` must not call `dl*`.
    pub fn each(mut visit: impl FnMut(Module)) {
        loaded::visit::<()>(|module| {
            visit(Module::read(module));
            ControlFlow::Continue(())
        });
    }

    /// Oldest first.
    pub fn with_role(role: Role) -> Vec<Module> {
        let mut modules = Vec::new();
        Module::each(|module| modules.extend((module.role == role).then_some(module)));
        modules
    }

    pub fn containing(address: usize) -> Option<Module> {
        loaded::visit_containing(address, Module::read)
    }

    /// This copy of the library.
    pub fn own() -> Option<Module> {
        Module::containing(loads_so_far as *const () as usize)
    }

    pub(super) fn segments(&self, kind: u32) -> impl Iterator<Item = (u32, Range<usize>)> {
        self.headers
            .iter()
            .filter(move |header| header.p_type == kind)
            .map(|header| (header.p_flags, extent(self.base, header)))
    }

    /// From the start of its first segment to the end of its last.
    pub fn span(&self) -> Range<usize> {
        self.segments(PT_LOAD).map(|(_, range)| range).reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|(_, range)| range.contains(&address))
    }

    /// True for what can never be unloaded.
    pub fn is_permanent(&self) -> bool {
        // SAFETY: it only reads the auxiliary vector.
        let interpreter = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
        self.name.is_empty()
            || self.role == Role::Clmem
            || self.base == interpreter
            || self.contains(libc::getauxval as *const () as usize)
    }

    /// The bytes from `address` to the end of its readable segment.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn rest_of_segment(&self, address: usize) -> Option<&[u8]> {
        let (_, range) = self.segments(PT_LOAD).find(|(flags, range)| flags & PF_R != 0 && range.contains(&address))?;
        // SAFETY: the segment is mapped and readable.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, range.end - address) })
    }

    unsafe fn contents(&self, kind: u32) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the caller's promise.
        self.segments(kind).filter_map(|(_, range)| unsafe { self.rest_of_segment(range.start) }?.get(..range.len()))
    }

    /// # Safety
    /// The module stays loaded.
    pub unsafe fn eh_frame_hdr(&self) -> Option<&[u8]> {
        // SAFETY: the caller's promise.
        unsafe { self.contents(PT_GNU_EH_FRAME) }.next()
    }

    /// The values of the dynamic section's entries with this tag.
    pub(super) unsafe fn dynamic(&self, tag: u64) -> impl Iterator<Item = usize> {
        // SAFETY: the caller's promise.
        let words = unsafe { self.contents(PT_DYNAMIC) }.next().unwrap_or_default().as_chunks::<8>().0;
        let entries = words.as_chunks::<2>().0.iter().map(|entry| entry.map(u64::from_ne_bytes));
        entries.take_while(|[tag, _]| *tag != 0).filter(move |entry| entry[0] == tag).map(|[_, value]| value as usize)
    }

    /// The table that a dynamic entry points to, up to the end of its segment.
    pub(super) unsafe fn dynamic_table(&self, tag: u64) -> Option<&[u8]> {
        // SAFETY: the caller's promise.
        unsafe {
            // glibc adds the base in place, unless the section is read-only.
            let address = self.dynamic(tag).next()?;
            self.rest_of_segment(address).or_else(|| self.rest_of_segment(self.base.wrapping_add(address)))
        }
    }

    pub(super) unsafe fn strings(&self) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { self.dynamic_table(DT_STRTAB).zip(self.dynamic(DT_STRSZ).next()) }
            .and_then(|(table, size)| table.get(..size))
            .unwrap_or_default()
    }

    unsafe fn dynamic_names(&self, tag: u64) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the caller's promise.
        let (strings, offsets) = unsafe { (self.strings(), self.dynamic(tag)) };
        offsets.filter_map(|offset| string_at(strings, offset))
    }

    /// Whether it was linked against a library with this role.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn needs(&self, role: Role) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.dynamic_names(DT_NEEDED) }
            .any(|name| Role::of(name.rsplit(|&byte| byte == b'/').next().unwrap_or(name)) == role)
    }

    /// Whether it is a vendor's driver: something that defines the ICD entry point and is no loader.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn is_driver(&self) -> bool {
        const ENTRY: &[u8] = b"clGetExtensionFunctionAddress";
        // SAFETY: the caller's promise.
        unsafe {
            let names_it = self.role == Role::Other && has_bytes(self.strings(), &[ENTRY, b"\0"].concat());
            names_it && !self.imports().any(|import| import.name == ENTRY)
        }
    }

    /// Whether `text` is among its constants.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn mentions(&self, text: &str) -> bool {
        let mut constants = self.segments(PT_LOAD).filter(|(flags, _)| flags & PF_W == 0);
        constants.any(|(_, range)| {
            // SAFETY: the caller's promise.
            unsafe { self.rest_of_segment(range.start) }.is_some_and(|bytes| has_bytes(bytes, text.as_bytes()))
        })
    }

    /// Its absolute path, even if it was opened by a relative one from another folder.
    pub fn path(&self) -> String {
        let _uncancellable = super::Uncancellable::begin();
        let name = self.name.to_string_lossy();
        let mapped = || {
            let start = self.segments(PT_LOAD).next()?.1.start;
            let maps = std::fs::read("/proc/self/maps").ok()?;
            let maps = String::from_utf8_lossy(&maps);
            let line = maps.lines().find(|line| line.starts_with(&format!("{:08x}-", start & !0xfff)))?;
            Some(line[line.find('/')?..].trim_end_matches(" (deleted)").to_owned())
        };
        if name.starts_with('/') { None } else { mapped() }.unwrap_or_else(|| name.into_owned())
    }

    /// # Safety
    /// The module stays loaded.
    pub unsafe fn identity(&self) -> symbols::Module {
        let path = self.path();
        // SAFETY: the caller's promise.
        let build_id = unsafe { self.contents(PT_NOTE) }.find_map(build_id).map(symbols::build_id_identity);
        symbols::Module { identity: build_id.unwrap_or_else(|| symbols::file_identity(Path::new(&path))), path }
    }

    /// Has `callback` called when the module is unloaded, or at exit. False if it cannot be.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn on_unload<T: Sync>(&self, callback: extern "C" fn(&'static T), data: &'static T) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            self.imports().any(|import| import.name == b"__cxa_finalize")
                && loaded::on_unload(&loaded::data_of(self.base, &self.headers), callback, data)
        }
    }

    /// Has `callback` called when the module is about to leave memory, which it does not at exit.
    ///
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn before_unmapping(&self, callback: impl Fn() + Send + Sync + 'static) {
        let unless_exiting = move |cause| {
            if cause == loaded::Cause::Unload {
                callback();
            }
        };
        // SAFETY: the caller keeps the module loaded, and this library is never unloaded.
        unsafe { loaded::watch(&loaded::data_of(self.base, &self.headers), unless_exiting) };
    }
}

pub(super) fn string_at(strings: &[u8], offset: usize) -> Option<&[u8]> {
    CStr::from_bytes_until_nul(strings.get(offset..)?).ok().map(CStr::to_bytes)
}

fn has_bytes(haystack: &[u8], needle: &[u8]) -> bool {
    // SAFETY: both are slices.
    !unsafe { libc::memmem(haystack.as_ptr().cast(), haystack.len(), needle.as_ptr().cast(), needle.len()) }.is_null()
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let (header, rest) = notes.split_first_chunk::<12>()?;
        let [name_size, size, kind] = std::array::from_fn(|at| u32::from_ne_bytes(header.as_chunks().0[at]));
        let (name, rest) = rest.split_at_checked((name_size as usize).next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return rest.get(..size as usize);
        }
        notes = rest.get((size as usize).next_multiple_of(4)..)?;
    }
}

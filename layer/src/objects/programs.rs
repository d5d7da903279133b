//! Programs: how each was made, and which were answered from the cache.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use clmem_ledger::{Kind, Ledger};
use clmem_manager::raw::Built;
use clmem_runtime::sync::Locked;

use crate::cl::{BuildRequest, Code, Device, Owned, Program, Step, Text};

/// All that it takes to make a program again. One that came from a binary has no source, IL or inputs.
#[derive(Clone, Default, Hash, PartialEq, Eq)]
pub struct Recipe {
    pub source: Arc<[u8]>,
    pub il: Arc<[u8]>,
    pub options: CString,
    pub devices: Vec<Device>,
    pub headers: Vec<(CString, Recipe)>,
    /// The programs that it was linked from.
    pub inputs: Vec<Recipe>,
}

impl Recipe {
    pub fn is_complete(&self) -> bool {
        let has_inputs = !self.inputs.is_empty() && self.inputs.iter().all(Recipe::is_complete);
        !self.source.is_empty() || !self.il.is_empty() || has_inputs
    }
}

/// A program whose build was answered from the cache. The driver has never built it. Its kernels and binaries come from
/// a hidden *backing program*, which the manager keeps.
pub struct CachedProgram {
    /// clmem holds this reference on behalf of the kernels, which the driver knows only as the backing program's.
    pub program: Owned<Program>,
    pub backing: Arc<Built>,
    pub devices: Vec<Device>,
    pub options: Option<CString>,
    pub kernels_made: AtomicU64,
    pub kernels_released: AtomicU64,
}

#[derive(Default)]
pub struct Programs {
    /// Each recipe has its program's serial, because the address may since have gone to another program.
    recipes: Locked<HashMap<Program, (u64, Recipe)>>,
    /// A program stays in here for as long as the host holds it or one of its kernels.
    pub cached: Locked<BTreeMap<Program, Arc<CachedProgram>>>,
}

impl Programs {
    pub fn cached(&self, program: Program) -> Option<Arc<CachedProgram>> {
        self.cached.with(|cached| cached.get(&program).cloned())
    }

    /// The recipe is empty if it is not known.
    pub fn recipe(&self, ledger: &Ledger, program: Program) -> Recipe {
        let serial = ledger.lookup(Kind::Program, program.key()).map(|known| known.serial);
        self.recipes.with(|recipes| match recipes.get(&program) {
            Some((own, recipe)) if Some(*own) == serial => recipe.clone(),
            _ => Recipe::default(),
        })
    }

    fn remember(&self, ledger: &Ledger, program: Program, recipe: Recipe) {
        let Some(known) = ledger.lookup(Kind::Program, program.key()) else { return };
        self.recipes.with(|recipes| {
            // A program can also die with its last kernel, so the dead are swept out before the table grows.
            if recipes.len() == recipes.capacity() {
                recipes.retain(|old, _| ledger.lookup(Kind::Program, old.key()).is_some_and(|old| old.alive));
            }
            recipes.insert(program, (known.serial, recipe));
        });
    }

    pub fn note_code(&self, ledger: &Ledger, program: Program, code: Code) {
        let recipe = match code {
            Code::Source(..) => Recipe { source: code.pieces().concat().into(), ..Recipe::default() },
            Code::Il(..) => Recipe { il: code.pieces().concat().into(), ..Recipe::default() },
            Code::Binaries(..) | Code::BuiltIn(..) => return,
        };
        self.remember(ledger, program, recipe);
    }

    /// Notes a build, a compilation or a link.
    pub fn note_build(&self, ledger: &Ledger, program: Program, build: &BuildRequest) {
        let recipe_of = |&program: &Program| self.recipe(ledger, program);
        let owned = |text: &Text| text.get().unwrap_or_default().to_owned();
        let (headers, inputs) = match build.step {
            Step::Build(_) => (Vec::new(), Vec::new()),
            Step::Compile(_, headers, names) => {
                (names.iter().map(owned).zip(headers.iter().map(recipe_of)).collect(), Vec::new())
            }
            Step::Link(_, inputs) => (Vec::new(), inputs.iter().map(recipe_of).collect()),
        };
        let (options, devices) = (owned(&build.options), build.devices.to_vec());
        self.remember(ledger, program, Recipe { options, devices, headers, inputs, ..recipe_of(&program) });
    }
}

//! Finds the names and types of a kernel's arguments.
//!
//! Most drivers tell them only after a build with `-cl-kernel-arg-info`. Adding that to the program's own build would
//! show in its options, log, binaries and queries. So a hidden copy is built, asked and released instead.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use clmem_runtime::sync::Locked;
use clmem_runtime::trace::Numeric;
use opencl_sys::*;

use crate::call::Call;
use crate::cl::{Context, Driver, Kernel, LinkError, Owned, Program, Subject};
use crate::objects::{Declaration, Recipe};

const ARGUMENT_INFO: &[u8] = b" -cl-kernel-arg-info";
/// The program's own build has already shown the warnings.
const NO_WARNINGS: &[u8] = b" -w";
const MOST_REMEMBERED: usize = 256;

/// The parameters of each kernel of a program, by the kernel's name.
type KernelParameters = HashMap<String, Vec<Declaration>>;

/// What hidden copies have told. A source that the program builds again and again is copied only once.
#[derive(Default)]
pub struct Signatures(Locked<HashMap<Recipe, Arc<OnceLock<KernelParameters>>>>);

impl Signatures {
    /// The parameters of a kernel that does not tell them itself.
    pub fn learn(&self, call: Call, program: Program, kernel: &str) -> Option<Vec<Declaration>> {
        let recipe = Some(call.objects().programs.recipe(call.ledger(), program)).filter(Recipe::is_complete)?;
        let kernels = self.0.with(|learned| {
            if learned.len() >= MOST_REMEMBERED && !learned.contains_key(&recipe) {
                learned.clear();
            }
            Arc::clone(learned.entry(recipe.clone()).or_default())
        });
        // Threads that race each build a copy, so that none has to wait for another.
        if kernels.get().is_none() {
            let ask = || ask_a_copy(call.driver(), program, &recipe);
            let _ = kernels.set(call.process().in_span("argument types", 0, ask).unwrap_or_default());
        }
        kernels.get()?.get(kernel).cloned()
    }
}

fn ask_a_copy(driver: Driver, program: Program, recipe: &Recipe) -> Option<KernelParameters> {
    let mut builder = Builder { driver, context: driver.context_of(program)?, made: Vec::new() };
    let copy = builder.make(recipe, Goal::Executable);
    let ask = |name: &str| {
        Some((name.to_owned(), parameters(driver, *driver.kernel(copy?, &CString::new(name).ok()?).ok()?)?))
    };
    let names = copy.and_then(|copy| driver.text(Subject::Program(copy), CL_PROGRAM_KERNEL_NAMES));
    let kernels = names.map(|names| names.split(';').filter_map(ask).collect());
    // Each program goes before those that it was made from.
    builder.made.into_iter().rev().for_each(drop);
    kernels
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Header,
    Object,
    Executable,
}

struct Builder {
    driver: Driver,
    context: Context,
    made: Vec<Owned<Program>>,
}

impl Builder {
    fn keep(&mut self, program: Owned<Program>) -> Program {
        let handle = *program;
        self.made.push(program);
        handle
    }

    fn make(&mut self, recipe: &Recipe, goal: Goal) -> Option<Program> {
        let (driver, context, devices) = (self.driver, self.context, &recipe.devices);
        let options_with = |more: &[u8]| CString::new([recipe.options.to_bytes(), ARGUMENT_INFO, more].concat()).ok();
        if !recipe.inputs.is_empty() {
            let inputs =
                recipe.inputs.iter().map(|input| self.make(input, Goal::Object)).collect::<Option<Vec<_>>>()?;
            // PoCL wants the option in a link too, and other drivers refuse it there.
            let linked = match driver.link(context, devices, &options_with(b"")?, &inputs) {
                Err(LinkError::Refused) => driver.link(context, devices, &recipe.options, &inputs),
                linked => linked,
            };
            return Some(self.keep(linked.ok()?));
        }
        let program = self.keep(match recipe.il.is_empty() {
            true if recipe.source.is_empty() => return None,
            true => driver.program_from_source(context, &recipe.source).ok()?,
            false => driver.program_from_il(context, &recipe.il).ok()?,
        });
        let options = options_with(NO_WARNINGS)?;
        let has_succeeded = match goal {
            Goal::Header => true,
            Goal::Object => {
                let headers =
                    recipe.headers.iter().map(|(name, header)| Some((&**name, self.make(header, Goal::Header)?)));
                driver.compile(program, devices, &options, &headers.collect::<Option<Vec<_>>>()?).is_ok()
            }
            Goal::Executable => driver.build(program, devices, Some(&options)).is_ok(),
        };
        has_succeeded.then_some(program)
    }
}

/// `None` if the driver will not tell.
pub fn parameters(driver: Driver, kernel: Kernel) -> Option<Vec<Declaration>> {
    let parameter = |index| {
        let argument = Subject::Argument(kernel, index);
        let type_name = driver.text(argument, CL_KERNEL_ARG_TYPE_NAME).filter(|name| !name.is_empty())?;
        let space = match driver.number(argument, CL_KERNEL_ARG_ADDRESS_QUALIFIER)? {
            CL_KERNEL_ARG_ADDRESS_GLOBAL => "global",
            CL_KERNEL_ARG_ADDRESS_LOCAL => "local",
            CL_KERNEL_ARG_ADDRESS_CONSTANT => "constant",
            _ => "private",
        };
        Some(Declaration {
            name: driver.text(argument, CL_KERNEL_ARG_NAME)?,
            numeric: Numeric::named(&type_name),
            type_name,
            space,
        })
    };
    (0..driver.number(Subject::Kernel(kernel), CL_KERNEL_NUM_ARGS)?).map(parameter).collect()
}

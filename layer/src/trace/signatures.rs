//! The names and types of a kernel's arguments.
//!
//! Most drivers tell them only after a build with `-cl-kernel-arg-info`. Adding that to the program's own build
//! would show in its options, log, binaries and queries. So a hidden copy is built, asked and released instead.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use clmem_ledger::Kind;
use opencl_sys::*;

use super::arguments::Args;
use super::locks::Locked;
use super::scalars::Numeric;
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::hooks::{Call, Code};

const ARGUMENT_INFO: &[u8] = b" -cl-kernel-arg-info";
/// The program's own build has already shown them.
const NO_WARNINGS: &[u8] = b" -w";
const MOST_REMEMBERED: usize = 256;

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub type_name: String,
    /// `global`, `local`, `constant` or `private`.
    pub space: &'static str,
    pub numeric: Option<Numeric>,
}

type Signatures = Arc<OnceLock<HashMap<String, Vec<Parameter>>>>;

/// How a program was made. Without source or inputs, it came from a binary.
#[derive(Clone, Default, Hash, PartialEq, Eq)]
struct Recipe {
    source: Arc<[u8]>,
    il: Arc<[u8]>,
    options: Vec<u8>,
    devices: Vec<u64>,
    headers: Vec<(CString, Recipe)>,
    inputs: Vec<Recipe>,
}

#[derive(Default)]
pub struct Programs {
    /// By handle, with the program's serial.
    recipes: Locked<HashMap<u64, (u64, Recipe)>>,
    /// A source that is built again and again is copied once.
    learned: Locked<HashMap<Recipe, Signatures>>,
}

impl Programs {
    fn recipe(&self, call: &Call, program: u64) -> Option<Recipe> {
        let serial = call.ledger().lookup(Kind::Program, program)?.serial;
        self.recipes
            .with(|recipes| recipes.get(&program).filter(|found| found.0 == serial).map(|found| found.1.clone()))
    }

    fn remember(&self, call: &Call, program: u64, recipe: Recipe) {
        let Some(known) = call.ledger().lookup(Kind::Program, program) else { return };
        self.recipes.with(|recipes| {
            // Programs also die with their last kernel, so the dead are swept out before the table grows.
            if recipes.len() == recipes.capacity() {
                recipes.retain(|&old, _| call.ledger().lookup(Kind::Program, old).is_some_and(|old| old.alive));
            }
            recipes.insert(program, (known.serial, recipe));
        });
    }

    pub fn source_bytes(&self, call: &Call, program: u64) -> u64 {
        self.recipe(call, program).map_or(0, |recipe| recipe.source.len() + recipe.il.len()) as u64
    }

    pub fn created(&self, call: &Call, program: u64, code: Code, pieces: &[&[u8]]) {
        match code {
            Code::Source(..) => {
                self.remember(call, program, Recipe { source: pieces.concat().into(), ..Recipe::default() })
            }
            Code::Il(..) => self.remember(call, program, Recipe { il: pieces.concat().into(), ..Recipe::default() }),
            _ => {}
        }
    }

    /// Notes a build, a compilation or a link. It comes first, because a callback may make kernels.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    pub unsafe fn building(&self, call: &Call, args: Args, program: u64) {
        let mut recipe = self.recipe(call, program).unwrap_or_default();
        let recipe_of = |&program: &u64| self.recipe(call, program).unwrap_or_default();
        // SAFETY: the caller's promise.
        unsafe {
            let text = |text: *const std::ffi::c_char| if text.is_null() { c"" } else { CStr::from_ptr(text) };
            recipe.options = text(args.pointer("options")).to_bytes().to_vec();
            recipe.devices = array(args.pointer("devices"), args.size("num_devices")).to_vec();
            let names =
                array(args.pointer("header_names"), args.size("num_headers")).iter().map(|&name| text(name).into());
            recipe.headers =
                names.zip(array(args.pointer("headers"), args.size("num_headers")).iter().map(recipe_of)).collect();
            recipe.inputs = array(args.pointer("programs"), args.size("num_programs")).iter().map(recipe_of).collect();
        }
        self.remember(call, program, recipe);
    }

    /// The parameters of a kernel that would not tell them. `around` is given the work of a hidden build.
    ///
    /// # Safety
    /// The program is live.
    pub unsafe fn learn(
        &self,
        call: &Call,
        program: u64,
        kernel: &str,
        around: impl FnOnce(&dyn Fn()),
    ) -> Option<Vec<Parameter>> {
        let recipe = self.recipe(call, program).filter(Recipe::is_known)?;
        let signatures = self.learned.with(|learned| {
            if learned.len() >= MOST_REMEMBERED && !learned.contains_key(&recipe) {
                learned.clear();
            }
            Arc::clone(learned.entry(recipe.clone()).or_default())
        });
        if signatures.get().is_none() {
            // SAFETY: the caller's promise. Threads that race each build a copy, and none waits.
            around(&|| _ = signatures.set(unsafe { ask_a_copy(call.driver(), program, &recipe) }));
        }
        signatures.get()?.get(kernel).cloned()
    }
}

impl Recipe {
    fn is_known(&self) -> bool {
        !self.source.is_empty()
            || !self.il.is_empty()
            || (!self.inputs.is_empty() && self.inputs.iter().all(Recipe::is_known))
    }
}

/// # Safety
/// The program is live.
unsafe fn ask_a_copy(driver: Driver, program: u64, recipe: &Recipe) -> HashMap<String, Vec<Parameter>> {
    let Some(context) = driver.number::<u64>(CallId::clGetProgramInfo, program, CL_PROGRAM_CONTEXT) else {
        return HashMap::new();
    };
    let mut workshop = Workshop { driver, context: Handle(context), programs: Vec::new() };
    // SAFETY: the context lives as long as the program, and the rest is the workshop's own.
    unsafe {
        let copy = workshop.make(recipe, Stage::Executable);
        let names = copy.map(|copy| driver.text(CallId::clGetProgramInfo, copy.0, CL_PROGRAM_KERNEL_NAMES));
        let ask = |name: &str| {
            let c_name = CString::new(name).ok()?;
            let create = arguments::clCreateKernel {
                program: copy?,
                kernel_name: Text(c_name.as_ptr()),
                errcode_ret: StatusOut(&mut 0),
            };
            let kernel = Some(create.forward(driver.route())).filter(|kernel| kernel.0 != 0)?;
            let found = parameters(driver, kernel.0);
            arguments::clReleaseKernel { kernel }.forward(driver.route());
            Some((name.to_owned(), found?))
        };
        let signatures = names.unwrap_or_default().split(';').filter_map(ask).collect();
        for &program in workshop.programs.iter().rev() {
            arguments::clReleaseProgram { program }.forward(driver.route());
        }
        signatures
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Header,
    Object,
    Executable,
}

struct Workshop {
    driver: Driver,
    context: Context,
    programs: Vec<Program>,
}

impl Workshop {
    /// # Safety
    /// The context is live, and so are its devices in the recipe.
    unsafe fn make(&mut self, recipe: &Recipe, stage: Stage) -> Option<Program> {
        fn list<T>(items: &[T]) -> *const T {
            if items.is_empty() { null() } else { items.as_ptr() }
        }
        let (route, context, mut status) = (self.driver.route(), self.context, CL_SUCCESS);
        let (num_devices, devices) = (recipe.devices.len() as u32, List(list(&recipe.devices).cast()));
        let (callback, user_data, errcode_ret) = (null_mut(), null_mut(), StatusOut(&raw mut status));
        let is_link = !recipe.inputs.is_empty();
        let options =
            CString::new([&recipe.options[..], ARGUMENT_INFO, if is_link { b"" } else { NO_WARNINGS }].concat())
                .ok()?;
        let options = Text(options.as_ptr());
        // SAFETY: the caller's promise; every array is passed with its length, and outlives its call.
        unsafe {
            let program = if is_link {
                let inputs =
                    recipe.inputs.iter().map(|input| self.make(input, Stage::Object)).collect::<Option<Vec<_>>>()?;
                let (num_programs, programs) = (inputs.len() as u32, List(inputs.as_ptr()));
                let link = |options| {
                    arguments::clLinkProgram {
                        context,
                        num_devices,
                        devices,
                        options,
                        num_programs,
                        programs,
                        callback,
                        user_data,
                        errcode_ret,
                    }
                    .forward(route)
                };
                // PoCL wants the option here too, and other drivers refuse it here.
                let plain = CString::new(&recipe.options[..]).ok()?;
                match link(options) {
                    Handle(0) => link(Text(plain.as_ptr())),
                    linked => linked,
                }
            } else if recipe.il.is_empty() {
                let (mut start, length) =
                    (recipe.source.as_ptr(), Some(recipe.source.len()).filter(|&length| length != 0)?);
                let (strings, lengths) = ((&raw mut start).cast(), &raw const length);
                arguments::clCreateProgramWithSource { context, count: 1, strings, lengths, errcode_ret }.forward(route)
            } else {
                let (il, length) = (recipe.il.as_ptr().cast_mut().cast(), recipe.il.len());
                arguments::clCreateProgramWithIL { context, il, length, errcode_ret }.forward(route)
            };
            self.programs.push(Some(program).filter(|program| program.0 != 0)?);
            if stage == Stage::Executable && !is_link {
                status = arguments::clBuildProgram { program, num_devices, devices, options, callback, user_data }
                    .forward(route);
            } else if stage == Stage::Object && !is_link {
                let made = recipe
                    .headers
                    .iter()
                    .map(|header| self.make(&header.1, Stage::Header))
                    .collect::<Option<Vec<_>>>()?;
                let names: Vec<_> = recipe.headers.iter().map(|header| header.0.as_ptr()).collect();
                let (num_headers, headers, header_names) =
                    (made.len() as u32, List(list(&made)), list(&names).cast_mut().cast());
                status = arguments::clCompileProgram {
                    program,
                    num_devices,
                    devices,
                    options,
                    num_headers,
                    headers,
                    header_names,
                    callback,
                    user_data,
                }
                .forward(route);
            }
            (status == CL_SUCCESS).then_some(program)
        }
    }
}

/// `None` if the driver will not tell.
///
/// # Safety
/// The kernel is live.
pub unsafe fn parameters(driver: Driver, kernel: u64) -> Option<Vec<Parameter>> {
    let ask = |arg_index, param_name| {
        let mut needed = 0_usize;
        let (kernel, param_value_size_ret) = (Handle(kernel), (&raw mut needed).cast());
        let query = arguments::clGetKernelArgInfo {
            kernel,
            arg_index,
            param_name,
            param_value_size: 0,
            param_value: null_mut(),
            param_value_size_ret,
        };
        // SAFETY: the caller's promise, and `answer` has the stated size.
        unsafe {
            (query.forward(driver.route()) == CL_SUCCESS).then_some(())?;
            let mut answer = vec![0_u8; needed];
            let query = arguments::clGetKernelArgInfo {
                param_value_size: needed,
                param_value: answer.as_mut_ptr().cast(),
                ..query
            };
            (query.forward(driver.route()) == CL_SUCCESS).then_some(answer)
        }
    };
    let text = |index, name| Some(String::from_utf8_lossy(&ask(index, name)?).trim_end_matches('\0').to_owned());
    let parameter = |index| {
        let type_name = text(index, CL_KERNEL_ARG_TYPE_NAME).filter(|name| !name.is_empty())?;
        let space = match u32::from_ne_bytes(*ask(index, CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.first_chunk()?) {
            CL_KERNEL_ARG_ADDRESS_GLOBAL => "global",
            CL_KERNEL_ARG_ADDRESS_LOCAL => "local",
            CL_KERNEL_ARG_ADDRESS_CONSTANT => "constant",
            _ => "private",
        };
        Some(Parameter {
            name: text(index, CL_KERNEL_ARG_NAME)?,
            numeric: Numeric::named(&type_name),
            type_name,
            space,
        })
    };
    (0..driver.number::<u32>(CallId::clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS)? as u32).map(parameter).collect()
}

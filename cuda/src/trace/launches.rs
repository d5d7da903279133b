//! How a trace shows a launch: the kernel, its shape and every argument.

use std::sync::Arc;

use clmem_report::symbols::demangle_anywhere;
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Line, Numeric};
use foldhash::HashMap;

use super::names::{locate, write_value};
use crate::api::{Launch, Value};
use crate::call::Call;

const MOST_SIGNATURES: usize = 1 << 14;

/// The demangled name of each kernel, by its mangled one.
#[derive(Default)]
pub struct Signatures(Locked<HashMap<String, Arc<str>>>);

impl Signatures {
    fn of(&self, mangled: &str) -> Arc<str> {
        self.0.with(|known| known.get(mangled).cloned()).unwrap_or_else(|| {
            let signature: Arc<str> = demangle_anywhere(mangled).into();
            self.0.with(|known| {
                (known.len() < MOST_SIGNATURES).then(|| known.insert(mangled.to_owned(), signature.clone()))
            });
            signature
        })
    }
}

/// Writes `launch`.
pub fn write(line: &mut Line, call: &Call, signatures: &Signatures, launch: &Launch) {
    let mangled = call.driver.name_of(launch.function).unwrap_or_default();
    let (signature, shape) = (signatures.of(&mangled), launch.shape);
    line.key("launch").raw("{").key("name").text(&signature).key("mangled_name").text(&mangled);
    line.key("grid")
        .numbers(shape.grid)
        .key("block")
        .numbers(shape.block)
        .key("shared_bytes")
        .number(shape.shared_bytes);
    write_value(line.key("stream"), call, Value::Stream(shape.stream));
    if let Some(arguments) = call.driver.arguments_of(launch) {
        let types = Some(parameter_types(&signature)).filter(|types| types.len() == arguments.len());
        line.key("arguments").list(arguments.into_iter().enumerate(), |line, (at, bytes)| {
            write_argument(line, call, types.as_ref().map(|types| types[at]), bytes)
        });
    }
    line.raw("}");
}

fn write_argument<'l>(line: &'l mut Line, call: &Call, type_name: Option<&str>, bytes: &[u8]) -> &'l mut Line {
    line.raw("{");
    type_name.inspect(|name| _ = line.key("type").text(name));
    line.key("size").number(bytes.len());
    let numeric = type_name.and_then(|name| Numeric::named(&name.replace("long long", "long")));
    // CUDA's vectors of three are not padded as OpenCL's are, so they are shown in hex.
    if numeric.is_some_and(|numeric| numeric.write(line, bytes)) {
        return line.raw("}");
    }
    let words = bytes.as_chunks().0.iter().enumerate();
    let pointers: Vec<_> =
        words.filter_map(|(at, &word)| Some((8 * at, locate(call, u64::from_ne_bytes(word))?))).collect();
    match pointers[..] {
        [(_, (name, offset))] if bytes.len() == 8 => line.key("object").name(name).key("offset").number(offset),
        [] if bytes == [0; 8] && type_name.is_some_and(|name| name.ends_with('*')) => line.key("object").raw("null"),
        [] => line.key("hex").hex(bytes),
        _ => line.key("hex").hex(bytes).key("pointers").list(pointers, |line, (at, (name, offset))| {
            line.raw("{").key("at").number(at).key("object").name(name).key("offset").number(offset).raw("}")
        }),
    };
    line.raw("}")
}

/// The types in the last pair of brackets of a demangled name. A kernel that is `extern "C"` has none.
fn parameter_types(signature: &str) -> Vec<&str> {
    let (mut types, mut end, mut depth) = (Vec::new(), signature.len().saturating_sub(1), 0_usize);
    for (at, letter) in signature.strip_suffix(')').unwrap_or_default().char_indices().rev() {
        match letter {
            ',' | '(' if depth == 0 => {
                types.insert(0, signature[at + 1..end].trim());
                end = at;
                if letter == '(' {
                    break;
                }
            }
            ')' | '>' | '}' => depth += 1,
            '(' | '<' | '{' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_type_do_not_split_it() {
        let signature = "void each<f(int, int)>(pair<int, float>, void (*)(int, int), float const*)";
        assert_eq!(parameter_types(signature), ["pair<int, float>", "void (*)(int, int)", "float const*"]);
        assert!(parameter_types("saxpy").is_empty());
    }
}

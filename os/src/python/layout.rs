//! Where each version of CPython keeps what clmem reads. The numbers are offsets in bytes, from its 64-bit headers.

/// These are the same in every supported version.
pub const OBJECT_TYPE: usize = 8;
pub const OBJECT_LENGTH: usize = 16;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_HASH: usize = 120;
pub const BYTES_CONTENTS: usize = 32;
pub const STRING_HASH: usize = 24;
pub const STRING_STATE: usize = 32;

pub struct Layout {
    /// The pointers to follow from a `PyThreadState` to its innermost frame.
    pub way_to_frame: &'static [usize],
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// Where the letters of an ASCII string start, and those of any other.
    pub string_contents: [usize; 2],
    pub tuple_items: usize,
    pub variables: VariablesLayout,
}

/// What it takes to read the variables of a frame, and the exceptions that a thread is handling.
pub struct VariablesLayout {
    /// In a frame: the array of locals.
    pub locals: usize,
    /// In a frame: the function that it runs, which has the globals. In 3.10 it has the globals themselves there.
    pub function: usize,
    /// In a code object: the tuples that name the array's slots, in their order. The names of a closure come last.
    pub names: &'static [usize],
    /// In a code object: the number of its positional arguments.
    pub arguments: usize,
    /// Where a frame object points to its frame, and where a generator's begins. In 3.10 the frame is the object
    /// itself.
    pub frame_of_object: Option<usize>,
    pub frame_of_generator: Option<usize>,
    /// In a `PyThreadState`: the first item of its stack of exceptions. In an item: the exception, and the next item.
    pub handled: [usize; 3],
}

pub struct FrameLayout {
    /// How much of a frame is read.
    pub size: usize,
    pub previous: usize,
    pub code: usize,
    /// In 3.10 this is the number of the current instruction. Later it is that instruction's address.
    pub instruction: usize,
    /// The byte that tells the interpreter's own frames, which have no code of the program's, from the others.
    pub owner: Option<usize>,
}

pub struct CodeLayout {
    /// The size of a code object without its instructions, which follow directly from 3.11 on.
    pub size: usize,
    pub first_line: usize,
    pub file: usize,
    /// The qualified name, where there is one.
    pub name: usize,
    pub line_table: usize,
    /// A number that no other code object of the interpreter has had. It is given only for the versions that free the
    /// names of code at their shutdown, even if that code is still in use.
    pub version: Option<usize>,
    pub is_3_10: bool,
}

/// The lowest value of a frame's owner that marks one of the interpreter's own.
pub const OWNED_BY_INTERPRETER: u8 = 3;

const PYTHON_3_10: Layout = Layout {
    way_to_frame: &[24],
    frame: FrameLayout { size: 100, previous: 24, code: 32, instruction: 96, owner: None },
    code: CodeLayout { size: 176, first_line: 40, file: 104, name: 112, line_table: 120, version: None, is_3_10: true },
    string_contents: [48, 72],
    tuple_items: 24,
    variables: VariablesLayout {
        locals: 352,
        function: 48,
        names: &[72, 88, 80],
        arguments: 16,
        frame_of_object: None,
        frame_of_generator: None,
        handled: [144, 8, 24],
    },
};

const PYTHON_3_11: Layout = Layout {
    way_to_frame: &[56, 8],
    frame: FrameLayout { size: 64, previous: 48, code: 32, instruction: 56, owner: None },
    code: CodeLayout {
        size: 184,
        first_line: 72,
        file: 112,
        name: 128,
        line_table: 136,
        version: None,
        is_3_10: false,
    },
    variables: VariablesLayout {
        locals: 72,
        function: 0,
        names: &[96],
        arguments: 56,
        frame_of_object: Some(24),
        frame_of_generator: Some(80),
        handled: [120, 0, 8],
    },
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    way_to_frame: &[56, 0],
    frame: FrameLayout { size: 72, previous: 8, code: 0, instruction: 56, owner: Some(70) },
    code: CodeLayout { size: 192, first_line: 68, ..PYTHON_3_11.code },
    string_contents: [40, 56],
    tuple_items: 24,
    variables: VariablesLayout {
        function: 16,
        arguments: 52,
        frame_of_generator: Some(72),
        handled: [104, 0, 8],
        ..PYTHON_3_11.variables
    },
};

const PYTHON_3_13: Layout = Layout {
    way_to_frame: &[72],
    code: CodeLayout { size: 200, version: Some(92), ..PYTHON_3_12.code },
    variables: VariablesLayout { handled: [120, 0, 8], ..PYTHON_3_12.variables },
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout = Layout {
    frame: FrameLayout { size: 76, owner: Some(74), ..PYTHON_3_13.frame },
    code: CodeLayout { size: 208, ..PYTHON_3_13.code },
    tuple_items: 32,
    variables: VariablesLayout { locals: 80, ..PYTHON_3_13.variables },
    ..PYTHON_3_13
};

impl Layout {
    /// `version` is the text of `sys.version`. Layouts still change in the previews of a version, so those have none.
    pub fn of(version: &str) -> Option<&'static Layout> {
        let (series, patch) = version.split(' ').next()?.trim_end_matches('+').rsplit_once('.')?;
        patch.parse::<u32>().ok()?;
        match series {
            "3.10" => Some(&PYTHON_3_10),
            "3.11" => Some(&PYTHON_3_11),
            "3.12" => Some(&PYTHON_3_12),
            "3.13" => Some(&PYTHON_3_13),
            "3.14" => Some(&PYTHON_3_14),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_final_releases_of_known_versions_have_a_layout() {
        for version in ["3.10.0 (default)", "3.14.8 | packaged", "3.12.3+ (heads)"] {
            assert!(Layout::of(version).is_some(), "{version}");
        }
        for version in ["3.9.18 (main)", "3.15.0 (main)", "3.14.0b2 (main)", "3.1.0", "4.10.0", ""] {
            assert!(Layout::of(version).is_none(), "{version}");
        }
    }
}

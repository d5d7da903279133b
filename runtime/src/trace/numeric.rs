//! The values of the scalar and vector types that kernels take, named as in OpenCL C.

use half::f16;

use super::line::Line;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug)]
pub struct Numeric {
    class: Class,
    element_bytes: usize,
    elements: usize,
}

impl Numeric {
    /// `None` for a struct, a typedef or any other type whose layout the name does not tell.
    pub fn named(type_name: &str) -> Option<Numeric> {
        let name = type_name.replace("unsigned ", "u");
        let element = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let elements = match &name[element.len()..] {
            "" => 1,
            elements @ ("2" | "3" | "4" | "8" | "16") => elements.parse().ok()?,
            _ => return None,
        };
        let (class, element_bytes) = match element {
            "char" => (Class::Signed, 1),
            "short" => (Class::Signed, 2),
            "int" => (Class::Signed, 4),
            "long" => (Class::Signed, 8),
            "uchar" => (Class::Unsigned, 1),
            "ushort" => (Class::Unsigned, 2),
            "uint" => (Class::Unsigned, 4),
            "ulong" => (Class::Unsigned, 8),
            "half" => (Class::Float, 2),
            "float" => (Class::Float, 4),
            "double" => (Class::Float, 8),
            _ => return None,
        };
        Some(Numeric { class, element_bytes, elements })
    }

    /// Writes `value`. False unless that tells the exact bytes: their number is wrong, or one is not finite.
    pub fn write(self, line: &mut Line, bytes: &[u8]) -> bool {
        // A vector of three has the size of four.
        if bytes.len() != self.element_bytes * self.elements.next_power_of_two() {
            return false;
        }
        line.key("value");
        if self.elements == 1 {
            return self.write_element(line, bytes);
        }
        line.raw("[");
        let mut is_exact = true;
        for element in bytes.chunks(self.element_bytes).take(self.elements) {
            is_exact &= self.write_element(line.item(), element);
        }
        line.raw("]");
        is_exact
    }

    fn write_element(self, line: &mut Line, bytes: &[u8]) -> bool {
        let bits = bytes.iter().rev().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * bytes.len();
        let narrow =
            || if bytes.len() == 2 { f16::from_bits(bits as u16).to_f32() } else { f32::from_bits(bits as u32) };
        let wide = || if bytes.len() == 8 { f64::from_bits(bits) } else { narrow().into() };
        match self.class {
            Class::Unsigned => line.number(bits),
            Class::Signed => line.number((bits << unused) as i64 >> unused),
            Class::Float if !wide().is_finite() => {
                line.word(&wide().to_string().to_lowercase());
                return false;
            }
            Class::Float if bytes.len() == 8 => line.float(wide()),
            Class::Float => line.float(narrow()),
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_the_kernel_sees_them() {
        for (name, bytes, value, is_exact) in [
            ("char", &[0xff][..], "-1", true),
            ("unsigned short", &[0xff, 0xff], "65535", true),
            ("half2", &[0x00, 0xc1, 0x01, 0x00], "[-2.5,5.9604645e-8]", true),
            ("uchar3", &[1, 2, 3, 9], "[1,2,3]", true),
            ("float", &0.1_f32.to_le_bytes(), "0.1", true),
            ("double", &f64::NEG_INFINITY.to_le_bytes(), "\"-inf\"", false),
        ] {
            let mut line = Line::default();
            assert_eq!(Numeric::named(name).unwrap().write(line.raw("{"), bytes), is_exact, "{name}");
            assert_eq!(String::from_utf8(line.0).unwrap(), format!("{{\"value\":{value}"));
        }
        assert!(!Numeric::named("int").unwrap().write(&mut Line::default(), &[0; 8]));
        assert!(
            ["", "real", "int5", "float32", "struct int", "int*"].iter().all(|name| Numeric::named(name).is_none())
        );
    }
}

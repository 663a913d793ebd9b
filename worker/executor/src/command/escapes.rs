//! Takes colour codes and other escape sequences out of a command's output, as it arrives.

use anstream::adapter::StripBytes;
use bstr::ByteSlice;

const ESCAPE: u8 = 0x1b;

/// Holds the parser while a sequence is open. Other bytes pass it by, since it would drop NUL and text that is not UTF-8.
#[derive(Default)]
pub struct Escapes(Option<StripBytes>);

impl Escapes {
    pub fn strip(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut plain = Vec::with_capacity(bytes.len());
        while let [byte, rest @ ..] = bytes {
            let Some(parser) = &mut self.0 else {
                let (text, rest) = bytes.split_at(bytes.find_byte(ESCAPE).unwrap_or(bytes.len()));
                plain.extend_from_slice(text);
                (self.0, bytes) = ((!rest.is_empty()).then(StripBytes::new), rest);
                continue;
            };
            // A sequence that is never closed hides no more than the rest of its line.
            if *byte == b'\n' || parser.strip_next(&[*byte]).next().is_some() {
                self.0 = None;
            } else {
                bytes = rest;
            }
        }
        plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_go_and_all_else_stays_wherever_the_output_is_split() {
        let coloured = b"\x1b[1;31mFAILED\x1b[0m\xc3\xa9 \x1b]8;;file:///\xc3\xa9\x1b\\link\x1b]8;;\x07\x1b(B\x1b[2K\r\
                         a\0\xa3\t\x1b]never closed\nend\x1b[3";
        for size in 1..=coloured.len() {
            let mut escapes = Escapes::default();
            let plain: Vec<u8> = coloured.chunks(size).flat_map(|chunk| escapes.strip(chunk)).collect();
            assert_eq!(plain.as_bstr(), b"FAILED\xc3\xa9 link\ra\0\xa3\t\nend".as_bstr(), "{size}");
        }
    }
}

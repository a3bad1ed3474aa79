//! The text that describes a NumPy array: a Python dict of strings, booleans and a tuple of sizes.

use crate::tensor::Dims;

/// What a header says.
#[derive(Debug, PartialEq)]
pub(super) struct Description<'a> {
    /// The type's code, after its byte order. A structured type has none.
    pub descr: Option<&'a str>,
    pub fortran_order: bool,
    pub shape: Dims,
}

/// `None` if the text is no header. The keys may come in any order.
pub(super) fn parse(text: &str) -> Option<Description<'_>> {
    let mut cursor = Unread(text);
    let mut descr = None;
    let mut fortran_order = None;
    let mut shape = None;
    cursor.sequence('{', '}', |cursor| {
        let key = cursor.string()?;
        cursor.expect(':')?;
        match key {
            "descr" => descr = Some(cursor.descr()?),
            "fortran_order" => fortran_order = Some(cursor.boolean()?),
            "shape" => shape = Some(cursor.sizes()?),
            _ => cursor.skip_value()?,
        }
        Some(())
    })?;
    cursor.0.trim().is_empty().then_some(())?;
    Some(Description { descr: descr?, fortran_order: fortran_order?, shape: shape? })
}

/// The rest of the text.
struct Unread<'a>(&'a str);

impl<'a> Unread<'a> {
    fn peek(&mut self) -> Option<char> {
        self.0 = self.0.trim_start();
        self.0.chars().next()
    }

    fn expect(&mut self, mark: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(mark)?;
        Some(())
    }

    /// Items between brackets, with commas between them and perhaps after the last.
    fn sequence(
        &mut self,
        open: char,
        close: char,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.expect(open)?;
        while self.peek()? != close {
            item(self)?;
            if self.expect(',').is_none() {
                break;
            }
        }
        self.expect(close)
    }

    /// What is between two quotes. Escapes stay as they are, since no key or type code has one.
    fn string(&mut self) -> Option<&'a str> {
        let quote = self.peek().filter(|mark| matches!(mark, '\'' | '"'))?;
        let inside = &self.0[1..];
        let mut is_escaped = false;
        let end = inside.find(|mark| {
            let is_end = mark == quote && !is_escaped;
            is_escaped = mark == '\\' && !is_escaped;
            is_end
        })?;
        self.0 = &inside[end + 1..];
        Some(&inside[..end])
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|mark: char| !mark.is_ascii_alphanumeric()).unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    fn boolean(&mut self) -> Option<bool> {
        match self.word() {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }

    fn sizes(&mut self) -> Option<Dims> {
        let mut sizes = Dims::new();
        self.sequence('(', ')', |cursor| {
            // Python 2 wrote an `L` after a long integer.
            sizes.push(cursor.word().trim_end_matches('L').parse().ok()?);
            Some(())
        })?;
        Some(sizes)
    }

    /// A structured type is a list of fields.
    fn descr(&mut self) -> Option<Option<&'a str>> {
        match self.peek()? {
            '[' => self.skip_value().map(|()| None),
            _ => self.string().map(Some),
        }
    }

    /// Moves to the comma or bracket that ends a value of any kind.
    fn skip_value(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            let mark = self.peek()?;
            match mark {
                '\'' | '"' => {
                    self.string()?;
                    continue;
                }
                ',' | '}' if depth == 0 => return Some(()),
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' => depth = depth.checked_sub(1)?,
                _ => {}
            }
            self.expect(mark)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_other_writers_read_alike() {
        let expected =
            Description { descr: Some("<f4"), fortran_order: false, shape: [2, 3][..].into() };
        for text in [
            "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }    \n",
            "{'descr':'<f4','fortran_order':False,'shape':(2,3,)}",
            "{ \"shape\" : (2L, 3L), \"fortran_order\": False, \"descr\": \"<f4\" }",
            "{'descr': '<f4', 'by': {'a\\'}': [1.5, 'é']}, 'fortran_order': False, 'shape': (2, 3)}",
        ] {
            assert_eq!(parse(text).as_ref(), Some(&expected), "{text}");
        }
    }

    #[test]
    fn a_header_that_is_cut_or_lacks_a_key_is_refused() {
        let text = "{'descr': [('é', '<i2', (2,))], 'fortran_order': True, 'shape': ()}";
        assert_eq!(parse(text).unwrap().descr, None);
        for (end, _) in text.char_indices() {
            assert_eq!(parse(&text[..end]), None, "{end}");
        }
        for key in ["descr", "fortran_order", "shape"] {
            assert_eq!(parse(&text.replace(key, "other")), None, "{key}");
        }
        assert_eq!(parse(&text.replace("()}", "(2 3)}")), None);
    }
}

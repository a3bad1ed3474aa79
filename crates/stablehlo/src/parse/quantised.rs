//! `!quant.uniform<i8<-127:127>:f32:1, {0.5:-3, 0.25}>`

use hlostream_ir::error::Result;

use super::Parser;
use crate::scheme::Scheme;
use crate::types::element_type;

impl Parser<'_> {
    /// Passes a quantised element type, if one that hlostream has is next.
    pub(super) fn scheme(&mut self) -> Result<Option<Scheme>> {
        let start = self.lexer.offset;
        let scheme =
            if self.lexer.eat("!quant.uniform<") { self.parameters_of_scheme()? } else { None };
        if scheme.is_none() {
            self.lexer.offset = start;
        }
        Ok(scheme)
    }

    fn parameters_of_scheme(&mut self) -> Result<Option<Scheme>> {
        let name = self.lexer.word()?;
        let bits = name.trim_start_matches(['s', 'u', 'i']).parse().unwrap_or(0);
        let Some((storage, mut range)) = Scheme::storage(!name.starts_with('u'), bits) else {
            return Ok(None);
        };
        if self.lexer.eat("<") {
            range[0] = self.lexer.integer()?;
            self.lexer.expect(":")?;
            range[1] = self.lexer.integer()?;
            self.lexer.expect(">")?;
        }

        self.lexer.expect(":")?;
        let Some(expressed) = element_type(self.lexer.word()?) else { return Ok(None) };
        let mut scheme = Scheme {
            storage,
            expressed,
            range,
            axis: None,
            scales: Vec::new(),
            zero_points: Vec::new(),
        };

        if self.lexer.eat(":") {
            // Blocks within an axis are not part of StableHLO.
            if self.lexer.peek() == b'{' {
                return Ok(None);
            }
            scheme.axis = Some(self.lexer.integer()?);
            self.lexer.expect(",")?;
            self.list("{", "}", |parser| parser.scale_and_zero_point(&mut scheme))?;
        } else {
            self.lexer.expect(",")?;
            self.scale_and_zero_point(&mut scheme)?;
        }
        self.lexer.expect(">")?;
        Ok(Some(scheme))
    }

    fn scale_and_zero_point(&mut self, scheme: &mut Scheme) -> Result<()> {
        let start = self.lexer.offset;
        let numeral = self.lexer.numeral()?;
        let scale = match numeral.strip_prefix("0x") {
            Some(bits) => u64::from_str_radix(bits, 16).ok().map(f64::from_bits),
            None => numeral.parse().ok(),
        };
        scheme.scales.push(scale.ok_or_else(|| self.lexer.invalid(start, "expected a scale"))?);
        scheme.zero_points.push(if self.lexer.eat(":") { self.lexer.integer()? } else { 0 });
        Ok(())
    }
}

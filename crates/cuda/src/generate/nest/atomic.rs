//! Writes a scatter's stores as indivisible updates.

use hlostream_compile::nest::TermId;

use super::point::{NestWriter, Spot};
use super::update::{Update, adding_function};
use crate::generate::scalar;
use crate::generate::writer::emit;

impl NestWriter<'_> {
    /// Such a nest has neither rows nor lanes.
    pub(super) fn update_atomically(&mut self, updates: &[Update]) {
        let only = Spot::default();
        for (index, (store, update)) in self.nest.stores.iter().zip(updates).enumerate() {
            self.evaluate(&self.needed(store.guard.into_iter()), &[only]);
            let guard = store.guard.map_or("true".to_owned(), |guard| self.value(guard, only));
            self.open(&format!("if ({guard})"));
            let offset = store.access.offset.map(|offset| offset.term);
            self.evaluate(&self.needed(offset.into_iter()), &[only]);
            let address = self.address(&self.store_pointers[index], &store.access, only);

            let element = store.access.element;
            match *update {
                Update::Overwrite => {
                    let value = self.evaluated(store.term);
                    let word = scalar::word(element);
                    emit!(self.w, "*({word}*)({address}) = bits_as<{word}>({value});");
                }
                Update::Add(term) => {
                    let function = adding_function(element).expect("it was checked");
                    let value = self.evaluated(term);
                    emit!(self.w, "{function}({address}, {value});");
                }
                Update::Swap(old) => {
                    let word = scalar::word(element);
                    let storage = scalar::storage(element);
                    self.open(&format!("update_atomically<{word}>({address}, [&]({storage} old)"));
                    self.define(old, only, "old".to_owned());
                    let value = self.evaluated(store.term);
                    emit!(self.w, "return {value};");
                    self.close();
                    self.w.line(");");
                }
            }
            self.close();
        }
    }

    fn evaluated(&mut self, term: TermId) -> String {
        self.evaluate(&self.needed([term].into_iter()), &[Spot::default()]);
        self.value(term, Spot::default())
    }
}

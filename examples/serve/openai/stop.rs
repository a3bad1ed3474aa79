//! Cutting a text that comes in pieces at the first of some stop texts.

pub struct StopFilter {
    stop_texts: Vec<String>,
    /// What may yet turn out to begin a stop text.
    held: String,
    has_stopped: bool,
}

impl StopFilter {
    pub fn new(stop_texts: Vec<String>) -> Self {
        Self { stop_texts, held: String::new(), has_stopped: false }
    }

    /// Takes the next piece, and gives the text that is now known to come before any stop text.
    pub fn push(&mut self, piece: &str) -> String {
        self.held += piece;
        if let Some(start) = self.stop_texts.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.has_stopped = true;
            self.held.truncate(start);
            return self.flush();
        }
        let may_begin_stop =
            |&at: &usize| self.stop_texts.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let doubtful = self.held.char_indices().map(|(at, _)| at).find(may_begin_stop);
        self.held.drain(..doubtful.unwrap_or(self.held.len())).collect()
    }

    /// What was held back, once no more text will come.
    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }
}

#[test]
fn only_what_may_begin_a_stop_text_is_held_back() {
    let mut filter = StopFilter::new(vec!["ééz".into(), "z".into(), "xy".into()]);
    assert_eq!(["aé", "é", "éx", "b"].map(|piece| filter.push(piece)), ["a", "", "ééé", "xb"]);
    assert!(!filter.has_stopped());
    assert_eq!(["cé", "ézd"].map(|piece| filter.push(piece)), ["c", ""]);
    assert!(filter.has_stopped());
    assert_eq!(filter.flush(), "");
}

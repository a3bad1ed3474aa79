//! Which of some named tensors each argument takes.
//!
//! A key *names* an argument if it is one of the spellings that always bind. The keys that name
//! nothing are then tried on the arguments that are left, as whole paths, as paths without their
//! root, and with a prefix more or less. Such a match is *inferred*. It is made only where there is
//! exactly one way, and it gives way to any value that the caller gives for that argument.

use rustc_hash::FxHashSet;

use super::leftovers::Leftovers;
use super::listing::{Listing, Match};
use super::matcher::Matcher;
use crate::error::Result;
use crate::runtime::program::signature::Signature;

/// What each argument takes. Nothing is inferred for those that `is_settled`.
pub(crate) fn match_keys(
    signature: &Signature,
    listings: &[Listing],
    is_settled: &dyn Fn(usize) -> bool,
) -> Result<(Vec<Match>, Leftovers)> {
    let mut matcher = Matcher {
        signature,
        listings,
        is_settled,
        matches: vec![Match::None; signature.parameters.len()],
        taken: FxHashSet::default(),
        shared: FxHashSet::default(),
        leftovers: Leftovers::default(),
    };
    matcher.name_by_key();
    matcher.check_positions()?;
    let paths = matcher.paths()?;
    matcher.name_in_subtrees(&paths);
    matcher.prefer_updates();
    matcher.infer(&paths, |paths| &paths.whole);
    matcher.settle_shared_keys()?;
    matcher.infer(&paths, |paths| &paths.rootless);
    matcher.infer_prefixes(&paths);
    matcher.leftovers.add_keys(listings, &matcher.taken);
    Ok((matcher.matches, matcher.leftovers))
}

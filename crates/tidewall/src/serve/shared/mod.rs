//! Joining the fleet that `[shared]` names.

pub(super) mod unsent;

use tidewall_shield::{Builder, SharedOptions};

use crate::config::SharedConfig;

pub(super) fn attach(shield: Builder, shared: &SharedConfig) -> Builder {
    let mut options = SharedOptions::default();
    options.lock_ttl = shared.lock_ttl;
    shield.shared(shared.tier.clone(), options)
}

#[cfg(test)]
mod tests {
    const FILE: &str = "
        [origins.shop]
        url = 'mysql://app:secret@db/shop'
        timeout = '2s'
        [sources.user]
        key = 'user:{id}'
        origin = 'shop'
        table = 'users'
        columns = ['id', 'name']";

    fn of(file: &str) -> u64 {
        let config = crate::config::parse(file, None, &[]).unwrap();
        config.sources[0].loader.fingerprint()
    }

    #[test]
    fn a_fingerprint_is_the_same_in_every_release() {
        assert_eq!(of(FILE), 0x9ee9_0170_9a80_3023);
    }

    #[test]
    fn a_fingerprint_covers_shapes_and_nothing_else() {
        for (old, new, is_same) in [
            ("secret", "rotated", true),
            ("2s", "9s", true),
            ("table =", "bloom = true\ntable =", true),
            ("timeout =", "identity = 'shop'\ntimeout =", false),
            ("db/shop", "db/other", false),
            ("'users'", "'people'", false),
            ("'id', 'name'", "'name', 'id'", false),
            ("['id', 'name']", "'*'", false),
            ("table =", "where = 'active'\ntable =", false),
            ("table =", "format = 'hash'\ntable =", false),
        ] {
            assert_eq!(of(&FILE.replace(old, new)) == of(FILE), is_same, "{new}");
        }
    }
}

//! Guessing from a column's name that it should not be served.

/// These count wherever they are in a name, once its separators are gone.
const FRAGMENTS: &[&str] = &[
    "cardnumber",
    "credential",
    "creditcard",
    "encrypted",
    "mnemonic",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "securitystamp",
    "sessiondata",
    "socialsecurity",
    "口令",
    "验证码",
    "密码",
    "密钥",
];
/// A name counts if one of these comes straight before one of `BEARERS`, as in `reset_code` but not `zip_code`.
#[rustfmt::skip]
const PURPOSES: &[&str] = &[
    "2fa", "access", "activate", "activation", "api", "auth", "authentication", "authorization", "backup", "confirm",
    "confirmation", "encryption", "factor", "hmac", "invitation", "invite", "licence", "license", "login",
    "magic", "master", "mfa", "onetime", "pairing", "private", "recover", "recovery", "refresh", "remember", "reset",
    "secret", "security", "seed", "session", "signin", "signing", "signup", "sms", "ssh", "unlock",
    "unsubscribe", "validation", "verification", "verify", "webhook",
];
const BEARERS: &[&str] = &["answer", "code", "key", "link", "phrase"];
/// These count at the end of a word, as in `accesstoken` but not `secretary`.
const ENDINGS: &[&str] = &["pwd", "secret", "secrets", "token", "tokens"];
/// These count as whole words only.
const WORDS: &[&str] = &[
    "cookie", "cvc", "cvv", "digest", "hash", "jwt", "nonce", "otp", "pass", "pin", "pw", "salt", "ssn",
    "totp",
];
/// These say nothing by themselves, so they are judged with their table's name, as in `api_keys.key`.
const BARE_NAMES: &[&str] = &["code", "key", "value"];

pub(super) fn looks_secret(table: &str, column: &str) -> bool {
    if BARE_NAMES.contains(&&*column.to_lowercase()) {
        let table = table.rsplit('.').next().unwrap_or(table);
        return names_a_secret(&format!("{}_{column}", table.trim_end_matches(['s', 'S'])));
    }
    names_a_secret(column)
}

fn names_a_secret(name: &str) -> bool {
    let joined = name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let has_bearer_after = |purpose: &&str| {
        joined.split(*purpose).skip(1).any(|rest| BEARERS.iter().any(|bearer| rest.starts_with(bearer)))
    };
    FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || PURPOSES.iter().any(has_bearer_after)
        || words(name)
            .iter()
            .any(|word| WORDS.contains(&&**word) || ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// Splits snake_case and camelCase alike, into lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(letter);
        previous = letter;
    }
    spaced.to_lowercase().split(|c: char| !c.is_alphabetic()).map(String::from).collect()
}

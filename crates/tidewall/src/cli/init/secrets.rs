//! Guessing from a column's name that it should not be served.

/// These count wherever they are in a name, once its separators are gone.
const FRAGMENTS: &[&str] = &[
    "accesskey",
    "apikey",
    "authkey",
    "backupcode",
    "cardnumber",
    "credential",
    "creditcard",
    "encrypted",
    "encryptionkey",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "recoverycode",
    "secretkey",
    "securitystamp",
    "sessionkey",
    "signingkey",
    "口令",
    "密码",
    "密钥",
];
/// These count at the end of a word, as in `accesstoken` but not `secretary`.
const ENDINGS: &[&str] = &["pwd", "secret", "secrets", "token", "tokens"];
/// These count as whole words only.
const WORDS: &[&str] =
    &["cvc", "cvv", "digest", "hash", "jwt", "otp", "pass", "pin", "pw", "salt", "ssn", "totp"];

pub(super) fn looks_secret(column: &str) -> bool {
    let words = words(column);
    let joined = words.concat();
    FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || words.iter().any(|word| WORDS.contains(&&**word) || ENDINGS.iter().any(|end| word.ends_with(end)))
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

//! A user: its passwords and its selectors, made by rules.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tidewall_spec::{NO_AUTH, Spec};

use crate::RuleContext;
use crate::selector::{BAD_SYNTAX, BadRule, Channel, Denial, Selector};

pub const DEFAULT_USER: &str = "default";
/// A password or a command rule is compared with those before it, so their number is bounded.
const MOST_RULES: usize = 10_000;
const TOO_MANY: BadRule = "At most 10000 rules can be given at once";

#[derive(Clone)]
pub struct User {
    pub name: String,
    /// Tells it from an earlier user of the same name.
    pub id: u64,
    is_enabled: bool,
    takes_any_password: bool,
    /// Only listed: payloads are always checked.
    skips_sanitizing: bool,
    /// SHA-256, in hexadecimal.
    pub passwords: Vec<String>,
    pub root: Selector,
    pub selectors: Vec<Selector>,
}

#[derive(Debug)]
pub enum BadRules {
    /// The rule at `position` opens a parenthesis that no rule closes.
    Unclosed { position: usize },
    /// `rule` is the whole selector, if the fault is in one.
    Refused { position: usize, rule: Vec<u8>, reason: BadRule },
}

pub fn parse_name(bytes: &[u8]) -> Result<&str, BadRule> {
    if bytes.iter().any(|&byte| byte.is_ascii_whitespace() || byte == 0) {
        return Err("Usernames can't contain spaces or null characters");
    }
    str::from_utf8(bytes)
        .ok()
        .filter(|name| !name.is_empty())
        .ok_or("Usernames must be UTF-8 text, and not empty")
}

fn hash(password: &[u8]) -> String {
    format!("{:x}", Sha256::digest(password))
}

fn given_hash(text: &[u8]) -> Result<String, BadRule> {
    let is_hash = text.len() == 64 && text.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_hash.then(|| String::from_utf8_lossy(text).into()).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
    )
}

impl User {
    /// One that is off and may do nothing.
    pub fn new(name: &str, context: RuleContext) -> Self {
        Self {
            name: name.into(),
            id: 0,
            is_enabled: false,
            takes_any_password: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            root: Selector::new(context),
            selectors: Vec::new(),
        }
    }

    /// The default user, as it is when no rule mentions it.
    pub(crate) fn default_with(requirepass: &str, context: RuleContext) -> Self {
        let user = Self::new(DEFAULT_USER, context).with_rules(&["on", "~*", "&*", "+@all"], context);
        let mut user = user.expect("the rules are valid");
        user.require(requirepass);
        user
    }

    /// Makes this its only password. An empty one lets anybody in.
    pub(crate) fn require(&mut self, password: &str) {
        self.takes_any_password = password.is_empty();
        self.passwords = Vec::from_iter((!password.is_empty()).then(|| hash(password.as_bytes())));
    }

    /// Applies rules in order. A selector may be spread over several.
    pub fn with_rules(mut self, rules: &[impl AsRef<[u8]>], context: RuleContext) -> Result<Self, BadRules> {
        let mut rules = rules.iter().map(AsRef::as_ref).enumerate();
        while let Some((position, first)) = rules.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                rule.push(b' ');
                rule.extend(rules.next().ok_or(BadRules::Unclosed { position })?.1);
            }
            let applied = if position < MOST_RULES { self.apply(&rule, context) } else { Err(TOO_MANY) };
            applied.map_err(|reason| BadRules::Refused { position, rule, reason })?;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], context: RuleContext) -> Result<(), BadRule> {
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_password(hash(password)),
            [b'#', text @ ..] => self.add_password(given_hash(text)?),
            [b'<', password @ ..] => self.remove_password(&hash(password))?,
            [b'!', text @ ..] => self.remove_password(&given_hash(text)?)?,
            [b'(', rules @ .., b')'] => {
                let mut selector = Selector::new(context);
                for (position, rule) in text_of(rules)?.split_ascii_whitespace().enumerate() {
                    if position >= MOST_RULES {
                        return Err(TOO_MANY);
                    }
                    selector.apply(rule)?;
                }
                self.selectors.push(selector);
            }
            _ => match rule.to_ascii_lowercase().as_slice() {
                b"on" => self.is_enabled = true,
                b"off" => self.is_enabled = false,
                b"nopass" => {
                    self.takes_any_password = true;
                    self.passwords.clear();
                }
                b"resetpass" => {
                    self.takes_any_password = false;
                    self.passwords.clear();
                }
                b"sanitize-payload" => self.skips_sanitizing = false,
                b"skip-sanitize-payload" => self.skips_sanitizing = true,
                b"clearselectors" => self.selectors.clear(),
                b"reset" => *self = Self { id: self.id, ..Self::new(&self.name, context) },
                _ => self.root.apply(text_of(rule)?)?,
            },
        }
        Ok(())
    }

    fn add_password(&mut self, hash: String) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: &str) -> Result<(), BadRule> {
        let index = self
            .passwords
            .iter()
            .position(|known| known == hash)
            .ok_or("The password you are trying to remove from the user does not exist")?;
        self.passwords.remove(index);
        Ok(())
    }

    pub fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    /// Whether a client can be this user without authenticating.
    pub fn is_open(&self) -> bool {
        self.is_enabled && self.takes_any_password
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let is_known = self.passwords.iter().any(|known| known.as_bytes().ct_eq(given.as_bytes()).into());
        self.is_enabled && (self.takes_any_password || is_known)
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        [&self.root].into_iter().chain(&self.selectors)
    }

    pub fn is_unrestricted(&self) -> bool {
        self.all_selectors().any(Selector::is_unrestricted)
    }

    pub fn covers_scripts(&self) -> bool {
        self.all_selectors().any(Selector::covers_scripts)
    }

    pub fn allows_channel(&self, channel: Channel) -> bool {
        self.all_selectors().any(|selector| selector.allows_channel(channel))
    }

    /// One selector must allow the whole request, whose arguments the command accepts.
    pub fn check(&self, command: &Spec, args: &[&[u8]]) -> Result<(), Denial> {
        if command.has(NO_AUTH) {
            return Ok(());
        }
        let mut furthest = Denial::Command;
        for selector in self.all_selectors() {
            let Err(denial) = selector.check(command, args) else { return Ok(()) };
            furthest = furthest.max(denial);
        }
        Err(furthest)
    }

    /// Whether a selector allows the request, and also reading any other key.
    pub fn may_read_any_key(&self, command: &Spec, args: &[&[u8]]) -> bool {
        self.all_selectors()
            .any(|selector| selector.reads_every_key() && selector.check(command, args).is_ok())
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [state].into_iter().chain(self.takes_any_password.then_some("nopass")).chain([payloads]).collect()
    }

    /// Its line in ACL LIST and in the ACL file.
    pub fn describe(&self) -> String {
        let mut words = vec![format!("user {}", self.name), self.flags().join(" ")];
        words.extend(self.passwords.iter().map(|hash| format!("#{hash}")));
        words.push(self.root.describe());
        words.extend(self.selectors.iter().map(|selector| format!("({})", selector.describe())));
        words.join(" ")
    }
}

fn text_of(rule: &[u8]) -> Result<&str, BadRule> {
    str::from_utf8(rule).map_err(|_| BAD_SYNTAX)
}

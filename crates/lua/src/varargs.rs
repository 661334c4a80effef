//! Lua 5.1's `arg`: a function with `...` among its parameters finds its extra arguments in a table of that name,
//! unless its body uses `...`.

use crate::dialect::Edit;

/// Follows a script's tokens, and declares `arg` in each such function that names it.
#[derive(Default)]
pub(crate) struct Varargs {
    /// The blocks that an `end` is yet to close.
    depth: usize,
    /// The functions among them, innermost last.
    functions: Vec<Function>,
}

#[derive(Default)]
struct Function {
    depth: usize,
    /// Where its body begins, once its parameters have been read.
    body: Option<usize>,
    takes_dots: bool,
    uses_dots: bool,
    names_arg: bool,
}

impl Varargs {
    /// `end` is where the token ends in the source.
    pub(crate) fn follow(&mut self, token: &[u8], end: usize, edits: &mut Vec<Edit>) {
        match (token, self.functions.last_mut()) {
            (b"function", _) => {
                self.functions.push(Function { depth: self.depth, ..Function::default() });
                self.depth += 1;
            }
            (b"do" | b"if", _) => self.depth += 1,
            (b"end", _) => self.close_block(edits),
            (b")", Some(function)) => _ = function.body.get_or_insert(end),
            (b"...", Some(function)) if function.body.is_none() => function.takes_dots = true,
            (b"...", Some(function)) => function.uses_dots = true,
            (b"arg", Some(function)) => function.names_arg = true,
            _ => {}
        }
    }

    fn close_block(&mut self, edits: &mut Vec<Edit>) {
        self.depth = self.depth.saturating_sub(1);
        let closed = self.functions.pop_if(|function| function.depth == self.depth);
        let Some(function) = closed.filter(|function| function.names_arg) else { return };
        if let Some(body) = function.body.filter(|_| function.takes_dots) {
            let declaration =
                if function.uses_dots { " local arg;" } else { " local arg = __arguments(...);" };
            edits.push((body..body, declaration));
        } else if let Some(outer) = self.functions.last_mut() {
            outer.names_arg = true;
        }
    }
}

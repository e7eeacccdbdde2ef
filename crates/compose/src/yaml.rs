//! Text to trees: anchors, merge keys, tags and duplicate keys.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use crate::budget::{DEPTH, DOCUMENTS_PER_FILE, Reported, VALUES_PER_MAPPING};
use crate::source::{Source, Span};
use crate::tree::{Map, Node, Tag, Value};
use crate::{Context, scalar};

/// One tree for each document in the file.
pub fn parse(source: &Arc<Source>, context: &mut Context) -> Result<Vec<Node>, Reported> {
    let options = granit_parser::options! { emit_comments: false, block_scalar_eof_without_line_feed: true };
    let parser = Parser::new_from_str_with_options(&source.text, options);
    let mut builder = Builder { parser, source, anchors: HashMap::new(), context };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (event, span) if event.is_node() && documents.len() == DOCUMENTS_PER_FILE => {
                let message = format!("a file can hold at most {DOCUMENTS_PER_FILE} YAML documents");
                return Err(builder.fail(&span, &message, "join them into one"));
            }
            (event, span) if event.is_node() => documents.push(builder.node(event, span, 0)?),
            _ => {}
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    source: &'a Arc<Source>,
    anchors: HashMap<usize, Node>,
    context: &'a mut Context,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Reported> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                Ok((event, Span::new(self.source, self.offset(&span.start)..self.offset(&span.end))))
            }
            Some(Err(error)) => {
                let (offset, cause) = (self.offset(error.marker()), error.info());
                let at = Span::new(self.source, offset..offset + 1);
                Err(self.fail(&at, &format!("invalid YAML: {cause}"), syntax_hint(&cause)))
            }
            None => {
                let end = self.source.text.len();
                Err(self.fail(
                    &Span::new(self.source, end..end),
                    "invalid YAML: it ends early",
                    "complete the file",
                ))
            }
        }
    }

    fn offset(&self, marker: &Marker) -> usize {
        let text = &self.source.text;
        let by_counting = || text.char_indices().nth(marker.index()).map_or(text.len(), |(offset, _)| offset);
        marker.byte_offset().unwrap_or_else(by_counting)
    }

    fn fail(&mut self, at: &Span, message: &str, hint: &str) -> Reported {
        self.context.diagnostics.error(at, message, hint);
        Reported
    }

    fn within_depth(&mut self, depth: usize, at: &Span) -> Result<(), Reported> {
        match depth <= DEPTH {
            true => Ok(()),
            false => Err(self.fail(at, &format!("the YAML is nested more than {DEPTH} deep"), "flatten it")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Reported> {
        self.within_depth(depth, &span)?;
        if let Some(id) = event.alias_id() {
            return self.alias(id, &span, depth);
        }
        let core_type = event.tag().and_then(|tag| tag.core_suffix());
        let value = match &event {
            Event::Scalar { value, style, .. } => {
                self.context.charge(1, value.len(), &span)?;
                match (core_type, style) {
                    (Some("str"), _) => value.as_ref().into(),
                    (Some(_), _) => scalar::resolve(value),
                    (None, ScalarStyle::Plain { .. }) => match scalar::resolve(value) {
                        // Under a tag such as `!override`, a scalar is the text that was written.
                        resolved if event.tag().is_none() || matches!(resolved, Value::Null) => resolved,
                        _ => value.as_ref().into(),
                    },
                    (None, _) => value.as_ref().into(),
                }
            }
            Event::SequenceStart { .. } => self.list(&span, depth)?,
            Event::MappingStart { .. } => self.mapping(&span, depth)?,
            _ => return Err(self.fail(&span, "invalid YAML: a value is missing", syntax_hint(""))),
        };
        let mut node = Node::new(value, &span);
        match event.tag().filter(|_| core_type.is_none()).map(|tag| tag.original()).as_deref() {
            None | Some("!") => {}
            Some("!reset") => (node.tag, node.value) = (Some(Tag::Reset), Value::Null),
            Some("!override") => node.tag = Some(Tag::Override),
            Some(other) if other.starts_with("!!") => {
                self.fail(
                    &span,
                    &format!("the YAML tag {} is not supported", span.quote(other)),
                    "write the value as plain text",
                );
                node.value = Value::Invalid;
            }
            Some(other) => {
                let hint = "Compose has `!reset` and `!override`; quote a value that starts with `!`";
                self.context.diagnostics.warn(
                    &span,
                    format!("the YAML tag {} is unknown, and ignored", span.quote(other)),
                    hint,
                );
            }
        }
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, self.context.copy(&node, &span)?);
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, span: &Span, depth: usize) -> Result<Node, Reported> {
        let Some(anchored) = self.anchors.get(&id) else {
            return Err(self.fail(
                span,
                "this alias is inside its own anchor",
                "a value cannot contain itself",
            ));
        };
        let node = self.context.copy(anchored, span)?;
        self.within_depth(depth + node.height(), span)?;
        Ok(node)
    }

    fn list(&mut self, start: &Span, depth: usize) -> Result<Value, Reported> {
        self.context.charge(1, 0, start)?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items)),
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, start: &Span, depth: usize) -> Result<Value, Reported> {
        self.context.charge(VALUES_PER_MAPPING, 0, start)?;
        let (mut own, mut merged) = (Map::new(), Map::new());
        loop {
            let (event, key_span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                // A mapping's own keys win, wherever the merge key stands.
                merged.append(&mut own);
                return Ok(Value::Map(merged));
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let written = event.scalar().map(|(text, _)| text.to_owned());
            let key = self.node(event, key_span.clone(), depth + 1)?;
            let (event, span) = self.next()?;
            let mut node = self.node(event, span, depth + 1)?;
            node.key = Some(key_span.clone());
            match written.or_else(|| key.scalar_text()) {
                _ if is_merge => self.merge_into(&mut merged, node),
                Some(key) if own.contains_key(&key) => {
                    let message = format!("the key {} is written twice", key_span.quote(&key));
                    self.fail(&key_span, &message, "remove one, or join their contents");
                }
                Some(key) => drop(own.insert(key, node)),
                None => drop(self.fail(
                    &key_span,
                    "a key must be text",
                    "quote a value that starts with `{` or `[`",
                )),
            }
        }
    }

    fn merge_into(&mut self, merged: &mut Map, node: Node) {
        let at = node.key_span().clone();
        let sources = if let Value::List(items) = node.value { items } else { vec![node] };
        for source in sources {
            let Value::Map(map) = source.value else {
                self.fail(&at, "`<<` can merge only mappings", "write `<<: *name` or `<<: [*one, *two]`");
                continue;
            };
            for (key, node) in map {
                merged.entry(key).or_insert(node);
            }
        }
    }
}

fn syntax_hint(cause: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if mentions(&["tab"]) {
        "indent with spaces"
    } else if mentions(&["anchor", "alias"]) {
        "define `&name` above its first `*name`, and quote a value that starts with `*` or `&`"
    } else if mentions(&["escape"]) {
        "inside double quotes write `\\\\` for a backslash, or use single quotes"
    } else if mentions(&["quote", "bracket", "flow"]) {
        "check that every quote and bracket is closed, here and on the lines above"
    } else {
        "check the indentation here and on the line above, and quote a value that holds `: ` or ` #`"
    }
}

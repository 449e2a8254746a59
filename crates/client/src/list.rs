//! Pages through one of a server's lists.

use std::ops::ControlFlow;

use taskraft_wire::Object;

use crate::transport::Transport;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    ResourceTemplates,
}

/// When to stop although the server has sent another cursor.
#[derive(Clone, Copy)]
pub struct Paging {
    pub max_pages: usize,
    /// Some servers mark their last page with an empty cursor, instead of leaving the cursor out.
    pub stops_at_empty_cursor: bool,
}

impl Paging {
    /// Follows every cursor, which suits a server that is known to end its lists.
    pub const UNLIMITED: Self = Self { max_pages: usize::MAX, stops_at_empty_cursor: false };
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::ResourceTemplates];

    /// The capability with which a server declares that it has this list.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::ResourceTemplates => "resources",
        }
    }

    /// The member that identifies an item.
    pub fn key_member(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::ResourceTemplates => "uriTemplate",
        }
    }

    fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::ResourceTemplates => "resources/templates/list",
        }
    }

    /// The member of a page that holds its items.
    fn items_member(self) -> &'static str {
        match self {
            Self::ResourceTemplates => "resourceTemplates",
            Self::Tools | Self::Prompts | Self::Resources => self.capability(),
        }
    }

    /// Shows each item to `visit`, until that breaks or the list ends. If a page fails, the items of the pages before
    /// it have been visited.
    pub async fn for_each<T: Transport>(
        self,
        transport: &T,
        paging: Paging,
        mut visit: impl FnMut(&Object<'_>) -> ControlFlow<()>,
    ) -> Result<(), T::Error> {
        let mut cursor: Option<String> = None;
        for _ in 0..paging.max_pages {
            let page = transport.request(self.method(), Object::new().with_some("cursor", cursor)).await?;
            let page = Object::parse(&page).unwrap_or_default();
            let items: Vec<Object<'_>> = page.get(self.items_member()).unwrap_or_default();
            if items.iter().try_for_each(&mut visit).is_break() {
                break;
            }
            cursor = page.string("nextCursor");
            if cursor.as_ref().is_none_or(|cursor| cursor.is_empty() && paging.stops_at_empty_cursor) {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeTransport;

    fn server() -> FakeTransport {
        FakeTransport::new([
            ("tools/list", r#"{"tools":[{"name":"a"},{"name":"b"}],"nextCursor":"2"}"#),
            ("tools/list", r#"{"tools":[{"name":"c"}],"nextCursor":""}"#),
            ("tools/list", r#"{"tools":[{"name":"d"}]}"#),
        ])
    }

    /// The names of the tools up to `last`, joined.
    async fn names(server: &FakeTransport, paging: Paging, last: &str) -> String {
        let mut names = String::new();
        let listing = List::Tools.for_each(server, paging, |tool| {
            names.push_str(&tool.string("name").unwrap());
            if names.ends_with(last) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        listing.await.unwrap();
        names
    }

    #[tokio::test]
    async fn each_page_is_asked_for_with_the_cursor_of_the_one_before() {
        let server = server();
        assert_eq!(names(&server, Paging::UNLIMITED, "z").await, "abcd");
        assert_eq!(server.params_of("tools/list"), ["{}", r#"{"cursor":"2"}"#, r#"{"cursor":""}"#]);
    }

    #[tokio::test]
    async fn no_page_is_fetched_after_the_visitor_breaks() {
        let server = server();
        assert_eq!(names(&server, Paging::UNLIMITED, "a").await, "a");
        assert_eq!(server.params_of("tools/list").len(), 1);
    }

    #[tokio::test]
    async fn paging_can_stop_at_a_page_limit_or_an_empty_cursor() {
        assert_eq!(names(&server(), Paging { max_pages: 1, ..Paging::UNLIMITED }, "z").await, "ab");
        assert_eq!(names(&server(), Paging { stops_at_empty_cursor: true, ..Paging::UNLIMITED }, "z").await, "abc");
    }

    #[tokio::test]
    async fn a_failed_page_is_an_error_after_the_earlier_items_were_visited() {
        let server =
            FakeTransport::new([("resources/templates/list", r#"{"resourceTemplates":[{}],"nextCursor":"2"}"#)]);
        let mut visited = 0;
        let listing = List::ResourceTemplates.for_each(&server, Paging::UNLIMITED, |_| {
            visited += 1;
            ControlFlow::Continue(())
        });
        assert!(listing.await.is_err());
        assert_eq!(visited, 1);
    }
}

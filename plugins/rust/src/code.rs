use crate::{Code, settings::fold};

impl Code {
    /// Whether a caller takes this error to mean that nothing is left to clean
    /// up. After a final error kubelet sends no unpublish or unstage.
    pub fn is_final(self) -> bool {
        !matches!(
            self,
            Self::Ok
                | Self::Cancelled
                | Self::DeadlineExceeded
                | Self::Unavailable
                | Self::ResourceExhausted
                | Self::Aborted
        )
    }

    /// Reads a code in any usual spelling: `NotFound`, `NOT_FOUND`, `not-found` or `5`.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(number) = text.trim().parse::<i32>() {
            return Self::try_from(number).ok();
        }
        match fold(text).as_str() {
            "canceled" => Some(Self::Cancelled),
            word => Self::all().find(|code| fold(code.as_str_name()) == word),
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number: i32| Self::try_from(number).ok())
    }
}

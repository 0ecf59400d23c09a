// What the words in a pattern say about its keys.

const LOCK = /^(?:(?:red|d)?locks?|mutex(?:es)?|leases?|semaphores?)$/
const SESSION = /^(?:php)?(?:sess|sessions?|sessid|sid)$/
const SECRET =
  /(?:tokens?|secrets?|passwords?|keys?|auth)$|^(?:pass|passwd|pwd?|pin|otp|totp|codes?|nonce|csrf|jwt|bearer|reset|refresh|invites?|verify|verification|confirm|magic|login|credentials?|api|tickets?)$/

const wordsOf = (text: string) =>
  text.split(/[^A-Za-z]+|(?<=[a-z])(?=[A-Z])/).map((word) => word.toLowerCase())

export const namesLocks = (text: string) => wordsOf(text).some((word) => LOCK.test(word))
export const namesSessions = (text: string) => wordsOf(text).some((word) => SESSION.test(word))

/** Whether what follows this text in a key is likely to be a credential. */
export const namesSecrets = (text: string) =>
  wordsOf(text).some((word) => SECRET.test(word) || SESSION.test(word))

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

const setOf = (words: string) => new Set(words.split(/\s+/))

/** What follows one of these is somebody's name or code, however many keys share it. */
const OWNED =
  setOf(`account admin author basket buyer by cart chat client contact coupon customer discount email
  employee feed follower following friend gift giftcard guest inbox member name notification online org owner
  patient person player presence profile promo referral seller student subscriber tenant timeline user username
  voucher wallet wishlist`)

/** Words that schemes of keys are built from. They are nobody's name, so one key is enough to show them. */
const COMMON =
  setOf(`access active address all api app article attempt auth balance banner blog board body book
  bucket cache cached catalog catalogue category channel city code comment completed config content count counter
  country currency current daily dashboard data day db default delayed detail dev device doc draft entry event export
  failed feature file flag fragment geo global group hash history home homepage hot hour html id idempotency image
  import index info inventory invoice item job json key last latest leader leaderboard like limit link list live
  locale lock log login main maintenance map menu message meta metric migration mode month mutex new news order page
  payment pending permission plan popular post pref preference price prod product production query queue quota quote
  rank rate ratelimit rating recent refresh report request reset response result retry review role room route schedule
  schema score search sess session set setting shop site sitemap staging stat state status stock store stream summary
  tag task temp test throttle tmp token top total translation trending unread url v version view visit wait
  web week worker www`)

const isIn = (set: Set<string>, word: string) =>
  set.has(word) ||
  set.has(word.replace(/s$/, '')) ||
  set.has(word.replace(/ies$/, 'y').replace(/sses$/, 'ss'))

export function isCommon(step: string): boolean {
  const words = wordsOf(step).filter((word) => word !== '')
  const isKnown = (word: string) => isIn(COMMON, word) || isIn(OWNED, word)
  return words.length > 0 && !/\P{ASCII}/u.test(step) && words.every(isKnown)
}

export const endsInOwner = (text: string) =>
  isIn(OWNED, wordsOf(text.replace(/[^\p{L}*]+$/u, '')).at(-1) ?? '')

/**
 * The parts of the runtime that stay out of the snapshot, by path, with the globals each one exports.
 * Each is bundled alone and evaluated when a program first needs it.
 */
export const LIBRARIES = {
  inspect: [],
  intl: [],

  // Text, URLs, events and crypto
  'web/clock': [],
  'web/dom-exception': ['DOMException', 'QuotaExceededError'],
  'web/encoding': ['TextEncoder', 'TextDecoder'],
  'web/encoding-cjk': [],
  'web/encoding-legacy': [],
  'web/events': [
    'Event',
    'CustomEvent',
    'ErrorEvent',
    'PromiseRejectionEvent',
    'EventTarget',
    'AbortController',
    'AbortSignal',
    'addEventListener',
    'removeEventListener',
    'dispatchEvent',
    'reportError',
    'onerror',
  ],
  'web/url': ['URL', 'URLSearchParams'],

  // Streams, bodies and fetch
  'web/blob': ['Blob', 'File'],
  'web/compression': ['CompressionStream', 'DecompressionStream'],
  'web/data-url': [],
  'web/fetch': ['fetch', 'Headers', 'Request', 'Response'],
  'web/form-data': ['FormData'],
  'web/mime': [],
  'web/multipart': [],
  'web/serve': [],
  'web/streams': [
    'ByteLengthQueuingStrategy',
    'CountQueuingStrategy',
    'ReadableByteStreamController',
    'ReadableStream',
    'ReadableStreamBYOBReader',
    'ReadableStreamBYOBRequest',
    'ReadableStreamDefaultController',
    'ReadableStreamDefaultReader',
    'TransformStream',
    'TransformStreamDefaultController',
    'WritableStream',
    'WritableStreamDefaultController',
    'WritableStreamDefaultWriter',
  ],
  'web/text-streams': ['TextEncoderStream', 'TextDecoderStream'],
} as const satisfies Record<string, readonly string[]>

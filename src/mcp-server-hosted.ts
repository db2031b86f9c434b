// Lets the caller's own copy of the 2.x SDK treat a code server as one of its `Server`s.
//
// `createMcpHandler` and `serveStdio` have no interface for what a factory returns. They use the members below, then call
// `connect` in the same tick.

interface Hosting {
  /** The stateless revision that the host has agreed with the client, if any. */
  revision: string | undefined
  onclose: (() => void) | undefined
}

export function hostedFace(info: object): { face: object; takeHosting: () => Hosting } {
  const face = {
    _serverInfo: info,
    _supportedProtocolVersions: [],
    _negotiatedProtocolVersion: undefined as Hosting['revision'],
    onclose: undefined as Hosting['onclose'],
    getCapabilities: () => ({ tools: {} }),
    // Only for `server/discover`, which the bundled SDK answers itself.
    setRequestHandler: () => {},
  }

  /** What was set is for the next connection alone. */
  function takeHosting(): Hosting {
    const { _negotiatedProtocolVersion: revision, onclose } = face
    face._negotiatedProtocolVersion = face.onclose = undefined
    return { revision, onclose }
  }

  for (const name of Object.keys(face)) Object.defineProperty(face, name, { enumerable: false })
  return { face, takeHosting }
}

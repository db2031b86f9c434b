// POSIX paths, in a working directory of `/`.
import path from 'path-browserify'

const { format } = path

/** Node has since learnt to add an extension's dot. */
path.format = (parts?: { ext?: string }): string =>
  format(parts?.ext && parts.ext[0] !== '.' ? { ...parts, ext: `.${parts.ext}` } : parts)

export default path

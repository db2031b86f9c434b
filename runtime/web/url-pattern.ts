// The build binds the package's `URL` to ours, since a provider may have taken the global.
import { URLPattern } from 'urlpattern-polyfill/urlpattern'
import { declareInterface } from './interface.ts'

// The package ships minified.
Object.defineProperty(URLPattern, 'name', { value: 'URLPattern' })
declareInterface(URLPattern, ['protocol', 'username', 'password', 'hostname', 'port', 'pathname', 'search', 'hash'])

export { URLPattern }

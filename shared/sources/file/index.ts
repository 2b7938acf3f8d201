import type { Source, SourceOptions } from '../source.ts';
import type { FileSettings } from './settings.ts';

export declare function openFile(settings: FileSettings, options: SourceOptions): Source;

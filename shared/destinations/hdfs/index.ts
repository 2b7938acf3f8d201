import type { FileDestination } from '../destination.ts';
import type { HdfsSettings } from './settings.ts';

export declare function openHdfs(settings: HdfsSettings): FileDestination;

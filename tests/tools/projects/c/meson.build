project('sample', 'c')
threads = dependency('threads')

test('racy', executable('ends', '../../../programs/ends.c', dependencies: threads), args: ['racy', '0'])
test('clean', executable('guarded', 'guarded.c', dependencies: threads))

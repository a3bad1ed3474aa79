//! Arguments and results that stay in shards, and a token for each device.

use futures::future::try_join_all;
use hlostream::ErrorKind::{Cancelled, InvalidArgument, OutOfMemory};
use hlostream::*;

use crate::programs::sum_infeed;
use crate::support::*;

const ROWS: &str = r#"<@mesh, [{"x", "y"}, {}]>"#;
const COLUMNS: &str = r#"<@mesh, [{}, {"y", "x"}]>"#;
const TILES: &str = r#"<@mesh, [{"y"}, {"x"}]>"#;
const HALVES: &str = r#"<@mesh, [{"y"}, {}]>"#;

fn partitioned(function: &str) -> Program {
    Program::text(format!(
        r#"module attributes {{mhlo.num_partitions = 4 : i32}} {{
             sdy.mesh @mesh = <["x"=2, "y"=2]>
             {function}
           }}"#
    ))
}

fn matrix([rows, columns]: [usize; 2]) -> String {
    format!("tensor<{rows}x{columns}xf32>")
}

/// Defines `%to` as twice `%from`, computed on shards.
fn doubling(from: &str, to: &str, sharding: &str, whole: &str, shard: &str) -> String {
    format!(
        r#"%{to} = sdy.manual_computation(%{from}) in_shardings=[{sharding}]
             out_shardings=[{sharding}] manual_axes={{"x", "y"}} (%{to}_own: {shard}) {{
             %{to}_sum = stablehlo.add %{to}_own, %{to}_own : {shard}
             sdy.return %{to}_sum : {shard}
           }} : ({whole}) -> {whole}"#
    )
}

/// `w -> 2 * w`, in place.
fn double(sharding: &str, dims: [usize; 2], shard_dims: [usize; 2]) -> Program {
    let whole = matrix(dims);
    let body = doubling("w", "r", sharding, &whole, &matrix(shard_dims));
    partitioned(&format!(
        r#"func.func @main(%w: {whole} {{tf.aliasing_output = 0 : i32}} loc("w")) -> {whole} {{
             {body}
             return %r : {whole}
           }}"#
    ))
}

fn counting(dims: [usize; 2], step: f32) -> Literal {
    Literal::new(dims, (0..dims[0] * dims[1]).map(|n| n as f32 * step).collect()).unwrap()
}

async fn assembled(program: &Executable, result: usize, shards: &[Buffer]) -> Result<Literal> {
    let shards = try_join_all(shards.iter().map(Buffer::download)).await?;
    program.result_layouts()?[result].assemble(&shards)
}

scenarios! {
    async fn shards_pass_from_launch_to_launch_with_no_gathering() {
        let client = client("devices = 4");
        let whole = counting([8, 4], 1.0);
        for (sharding, shard_dims, third) in [
            (ROWS, [2, 4], [4..6, 0..4]),
            (COLUMNS, [8, 1], [0..8, 1..2]),
            (TILES, [4, 2], [0..4, 2..4]),
            (HALVES, [4, 4], [0..4, 0..4]),
        ] {
            let program = client.compile(double(sharding, [8, 4], shard_dims).keep_shards()).await?;
            assert_eq!(program.argument_layouts()?[0].ranges(2), third);
            assert_eq!(program.argument_layouts()?, program.result_layouts()?);
            assert!(!program.plan()?.contains("exchange"), "{}", program.plan()?);

            let donations = client.statistics().executions.donations;
            let first = program.call().args([&whole]).launch_sharded()?.await?;
            assert_eq!(first[0][3].shape().dims(), shard_dims);
            let second = program.call().args(first).launch_sharded()?.await?;
            assert_eq!(assembled(&program, 0, &second[0]).await?, counting([8, 4], 4.0));
            assert_eq!(client.statistics().executions.donations, donations + 4);
        }
    }

    async fn shards_that_are_split_in_another_way_are_refused() {
        const TILES_ACROSS: &str = r#"<@mesh, [{"x"}, {"y"}]>"#;
        let client = client("devices = 4");
        let tiles = client.compile(double(TILES, [8, 4], [4, 2]).keep_shards()).await?;
        let shards = tiles.call().args([counting([8, 4], 1.0)]).launch_sharded()?.await?.remove(0);

        // The shards of all these have the same shape.
        for (sharding, dims) in [(TILES_ACROSS, [8, 4]), (ROWS, [16, 2]), (COLUMNS, [4, 8])] {
            let other = client.compile(double(sharding, dims, [4, 2]).keep_shards()).await?;
            let launched = other.call().args([&shards]).launch_sharded();
            fails(launched, InvalidArgument, &["(w)", "split in another way"]);
        }
    }

    async fn whole_arrays_keep_working() {
        let client = client("devices = 4");
        let whole = counting([8, 4], 1.0);
        let plain = client.compile(double(TILES, [8, 4], [4, 2])).await?;
        assert!(!plain.argument_layouts()?[0].is_split());
        let copies = plain.call().args([&whole]).launch_sharded()?.await?.remove(0);
        assert_eq!(copies[3].download().await?, counting([8, 4], 2.0));

        let sharded = client.compile(double(TILES, [8, 4], [4, 2]).keep_shards()).await?;
        for argument in [Argument::from(&copies[1]), Argument::from(&copies)] {
            let outputs = sharded.call().args([argument]).launch_sharded()?.await?;
            assert_eq!(assembled(&sharded, 0, &outputs[0]).await?, counting([8, 4], 4.0));
        }

        let one_shard = counting([4, 2], 1.0);
        fails(sharded.call().args([&one_shard]).launch_sharded(), InvalidArgument, &["(w)", "shard of [4, 2]"]);
        fails(sharded.call().args([&whole]).launch(), InvalidArgument, &["result 0", "sharded"]);
        let layout = &sharded.result_layouts()?[0];
        fails(layout.assemble(&[one_shard]), InvalidArgument, &["4 shards, found 1"]);
        fails(layout.assemble(&[whole]), InvalidArgument, &["shard 0", "4x2"]);
    }

    async fn each_device_loads_only_its_slice() {
        const DIMS: [usize; 2] = [256, 512];
        let weights = counting(DIMS, 1.0);
        let folder = tempfile::tempdir()?;
        // Room for two shards of the four: the weights, and the result.
        let client = client("devices = 4\nmemory.limit_bytes = \"300 KiB\"");
        let first = client.default_device();
        for (file, sharding, shard_dims) in [("a.safetensors", COLUMNS, [256, 128]), ("b.npz", TILES, [128, 256])] {
            let path = folder.path().join(file);
            TensorFile::write(&path, [("w", &weights)])?;
            let program = double(sharding, DIMS, shard_dims);
            let plain = client.compile(program.clone()).await?;
            fails(plain.load(&first, [&path]).await, OutOfMemory, &[]);

            let sharded = client.compile(program.keep_shards()).await?;
            let loaded = sharded.load(&first, [&path]).await?;
            assert_eq!(live_bytes(&client), weights.shape().size_bytes());
            let outputs = loaded.call().launch_sharded()?.await?;
            assert_eq!(assembled(&loaded, 0, &outputs[0]).await?, counting(DIMS, 2.0));

            TensorFile::write(&path, [("w", &counting(shard_dims, 1.0))])?;
            fails(sharded.load(&first, [&path]).await, InvalidArgument, &["(w)", "256x512"]);
            sharded.delete();
        }
    }

    async fn shards_stay_in_the_type_in_which_they_are_stored() {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("narrow.safetensors");
        let narrow = Literal::new([8, 4], (0..32u8).map(half::bf16::from).collect())?;
        TensorFile::write(&path, [("w", &narrow)])?;

        let client = client("devices = 4");
        let program = client.compile(double(TILES, [8, 4], [4, 2]).keep_shards()).await?;
        let loaded = program.load(&client.default_device(), [&path]).await?;
        let outputs = loaded.call().launch_sharded()?.await?;
        assert_eq!(assembled(&loaded, 0, &outputs[0]).await?, counting([8, 4], 2.0));
    }

    async fn state_stays_in_shards_through_a_loop_and_elementwise_ops() {
        let whole = matrix([8, 4]);
        let step = partitioned(&format!(
            "func.func @main(%w: {whole}, %m: {whole}) -> ({whole}, {whole}) {{
               {}
               %half = stablehlo.constant dense<0.5> : {whole}
               %decayed = stablehlo.multiply %m, %half : {whole}
               %next_m = stablehlo.add %decayed, %g : {whole}
               %places = stablehlo.iota dim = 0 : {whole}
               %moved = stablehlo.add %w, %places : {whole}
               %next_w = stablehlo.add %moved, %next_m : {whole}
               return %next_w, %next_m : {whole}, {whole}
             }}",
            doubling("w", "g", TILES, &whole, &matrix([4, 2]))
        ));
        let looped = step.sink(LoopSink::new(3).carry(0..2, 0..2));
        let arguments = [counting([8, 4], 1.0), counting([8, 4], 4.0)];

        let client = client("devices = 4");
        let expected = client.compile(looped.clone()).await?.call().args(&arguments).await?;
        let mut compilation = Compilation::new(looped.keep_shards());
        let program = client.compile_with(&mut compilation).await?;
        assert!(compilation.result(Stage::OptimisedGraph).unwrap().contains("all_gather"));
        assert!(!compilation.result(Stage::DeviceGraph).unwrap().contains("all_gather"));
        assert!(program.argument_layouts()?.iter().all(ShardLayout::is_split));

        let outputs = program.call().args(&arguments).launch_sharded()?.await?;
        for (index, expected) in expected.iter().enumerate() {
            assert_eq!(assembled(&program, index, &outputs[index]).await?, expected.download().await?);
        }
    }

    async fn stacked_layers_stay_in_shards_while_a_loop_takes_each_in_turn() {
        let whole = matrix([8, 4]);
        let layer = "tensor<1x8x4xf32>";
        let stack = "tensor<3x8x4xf32>";
        let stored = "tensor<4x5x8xf32>";
        let index = "tensor<i32>";
        let indices = [index; 3].join(", ");
        let text = format!(
            "func.func @main(%w: {stored}) -> {stack} {{
               %zero = stablehlo.constant dense<0> : {index}
               %one = stablehlo.constant dense<1> : {index}
               %three = stablehlo.constant dense<3> : {index}
               %empty = stablehlo.constant dense<0.0> : {stack}
               %odd = stablehlo.slice %w [0:4, 0:5:2, 0:8] : ({stored}) -> tensor<4x3x8xf32>
               %layers = stablehlo.transpose %odd, dims = [1, 2, 0] : (tensor<4x3x8xf32>) -> {stack}
               %r:2 = stablehlo.while(%i = %zero, %all = %empty) : {index}, {stack}
               cond {{
                 %more = stablehlo.compare LT, %i, %three : ({index}, {index}) -> tensor<i1>
                 stablehlo.return %more : tensor<i1>
               }} do {{
                 %taken = stablehlo.dynamic_slice %layers, %i, %one, %zero, sizes = [1, 8, 4]
                   : ({stack}, {indices}) -> {layer}
                 %flat = stablehlo.reshape %taken : ({layer}) -> {whole}
                 {}
                 %made = stablehlo.broadcast_in_dim %twice, dims = [1, 2] : ({whole}) -> {layer}
                 %filled = stablehlo.dynamic_update_slice %all, %made, %i, %zero, %one
                   : ({stack}, {layer}, {indices}) -> {stack}
                 %next = stablehlo.add %i, %one : {index}
                 stablehlo.return %next, %filled : {index}, {stack}
               }}
               return %r#1 : {stack}
             }}",
            doubling("flat", "twice", TILES, &whole, &matrix([4, 2]))
        );
        let client = client("devices = 4");
        let argument = [Literal::new([4, 5, 8], Vec::from_iter((0..160u8).map(f32::from)))?];
        let expected = client.compile(partitioned(&text)).await?.call().args(&argument).await?;
        let program = client.compile(partitioned(&text).keep_shards()).await?;
        assert_eq!(program.argument_layouts()?[0].shard_dims(), [2, 5, 4]);
        assert_eq!(program.result_layouts()?[0].shard_dims(), [3, 4, 2]);
        assert!(!program.plan()?.contains("exchange"), "{}", program.plan()?);

        let outputs = program.call().args(&argument).launch_sharded()?.await?;
        assert_eq!(assembled(&program, 0, &outputs[0]).await?, expected[0].download().await?);
    }

    async fn a_move_keeps_shards_only_if_it_leaves_their_axis_alone() {
        let [whole, padded, joined] = [[8, 4], [8, 9], [8, 8]].map(matrix);
        let pad = |padding: &str| format!("stablehlo.pad %w, %one, {padding} : ({whole}, tensor<f32>)");
        let join = |axis: usize| format!("stablehlo.concatenate %w, %w, dim = {axis} : ({whole}, {whole})");
        let gather = |axis: usize, sizes: &str| {
            format!(
                "\"stablehlo.gather\"(%w, %at) {{slice_sizes = array<i64: {sizes}>, dimension_numbers = \
                 #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = [{axis}], \
                 start_index_map = [{axis}], index_vector_dim = 1>}} \
                 : ({whole}, tensor<4xi32>)",
                1 - axis
            )
        };
        let add_at = |axis: usize, updates: &str| {
            format!(
                "\"stablehlo.scatter\"(%w, %at, %{}) ({{
                   ^bb0(%old: tensor<f32>, %new: tensor<f32>):
                   %sum = stablehlo.add %old, %new : tensor<f32>
                   stablehlo.return %sum : tensor<f32>
                 }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], \
                 inserted_window_dims = [{axis}], scatter_dims_to_operand_dims = [{axis}], \
                 index_vector_dim = 1>}} : ({whole}, tensor<4xi32>, {updates}) -> {whole}",
                ["top", "w"][axis],
                1 - axis
            )
        };
        let client = client("devices = 4");
        for (op, [rows, columns], stays_split) in [
            (gather(1, "8, 1") + "->" + &whole, [8, 4], true),
            (gather(0, "1, 4") + "->" + &matrix([4, 4]), [4, 4], false),
            (add_at(1, &whole), [8, 4], true),
            (add_at(0, &matrix([4, 4])), [8, 4], false),
            (format!("stablehlo.reverse %w, dims = [1] : {whole}"), [8, 4], true),
            (format!("stablehlo.reverse %w, dims = [0] : {whole}"), [8, 4], false),
            (pad("low = [0, 2], high = [0, 0], interior = [0, 1]") + "->" + &padded, [8, 9], true),
            (pad("low = [1, 0], high = [-1, 0], interior = [0, 0]") + "->" + &whole, [8, 4], false),
            (join(1) + "->" + &joined, [8, 8], true),
            (join(0) + "->" + &matrix([16, 4]), [16, 4], false),
        ] {
            let moved = matrix([rows, columns]);
            let text = format!(
                "func.func @main(%w: {whole}) -> {moved} {{
                   %one = stablehlo.constant dense<1.0> : tensor<f32>
                   %at = stablehlo.constant dense<[3, 0, 3, 1]> : tensor<4xi32>
                   %top = stablehlo.slice %w [0:4, 0:4] : ({whole}) -> tensor<4x4xf32>
                   %moved = {op}
                   {}
                   return %r : {moved}
                 }}",
                doubling("moved", "r", ROWS, &moved, &matrix([rows / 4, columns]))
            );
            let argument = [counting([8, 4], 1.0)];
            let expected = client.compile(partitioned(&text)).await?.call().args(&argument).await?;
            let program = client.compile(partitioned(&text).keep_shards()).await?;
            assert_eq!(program.argument_layouts()?[0].shard_dims() == [2, 4], stays_split, "{op}");

            let outputs = program.call().args(&argument).launch_sharded()?.await?;
            assert_eq!(assembled(&program, 0, &outputs[0]).await?, expected[0].download().await?);
        }
    }

    async fn results_follow_the_split_arguments_that_they_are_computed_from() {
        let whole = matrix([8, 4]);
        let index = "tensor<i32>";
        let text = format!(
            "func.func @main(%w: {whole}, %mean: {whole}) -> ({whole}, {whole}, {whole}, {whole}) {{
               {}
               %new_mean = stablehlo.add %mean, %w : {whole}
               %opposite = stablehlo.negate %mean : {whole}
               %zero = stablehlo.constant dense<0> : {index}
               %one = stablehlo.constant dense<1> : {index}
               %three = stablehlo.constant dense<3> : {index}
               %r:3 = stablehlo.while(%i = %zero, %now = %twice, %last = %mean)
                 : {index}, {whole}, {whole}
               cond {{
                 %more = stablehlo.compare LT, %i, %three : ({index}, {index}) -> tensor<i1>
                 stablehlo.return %more : tensor<i1>
               }} do {{
                 %next = stablehlo.add %i, %one : {index}
                 %more = stablehlo.add %now, %now : {whole}
                 stablehlo.return %next, %more, %now : {index}, {whole}, {whole}
               }}
               return %new_mean, %opposite, %r#1, %r#2 : {whole}, {whole}, {whole}, {whole}
             }}",
            doubling("w", "twice", ROWS, &whole, &matrix([2, 4]))
        );
        let client = client("devices = 4");
        let program = client.compile(partitioned(&text).keep_shards()).await?;
        let layouts = [program.argument_layouts()?, program.result_layouts()?].concat();
        assert!(layouts.iter().all(|layout| layout.shard_dims() == [2, 4]), "{layouts:?}");
        assert!(!program.plan()?.contains("exchange"), "{}", program.plan()?);

        let arguments = [counting([8, 4], 1.0), counting([8, 4], 5.0)];
        let outputs = program.call().args(arguments).launch_sharded()?.await?;
        for (result, step) in [6.0, -5.0, 16.0, 8.0].into_iter().enumerate() {
            assert_eq!(assembled(&program, result, &outputs[result]).await?, counting([8, 4], step));
        }
    }

    async fn a_launch_goes_to_the_devices_that_hold_its_shards() {
        let whole = matrix([8, 4]);
        let on_two = format!(
            r#"module attributes {{mhlo.num_partitions = 2 : i32}} {{
                 sdy.mesh @mesh = <["x"=1, "y"=2]>
                 func.func @main(%w: {whole}) -> {whole} {{
                   {}
                   return %r : {whole}
                 }}
               }}"#,
            doubling("w", "r", HALVES, &whole, &matrix([4, 4]))
        );
        let client = client("devices = 3");
        let program = client.compile(Program::text(on_two).keep_shards()).await?;
        let call = program.call().args([counting([8, 4], 1.0)]).on(&client.devices()[1]);
        let first = call.launch_sharded()?.await?;
        let second = program.call().args(first).launch_sharded()?.await?;
        assert_eq!(second[0][0].device().ordinal(), 1);
        assert_eq!(assembled(&program, 0, &second[0]).await?, counting([8, 4], 4.0));
    }

    async fn what_is_needed_whole_or_in_two_layouts_stays_whole() {
        let whole = matrix([8, 4]);
        let text = format!(
            "func.func @main(%w: {whole}) -> ({whole}, {whole}, {whole}) {{
               {}
               {}
               %reversed = stablehlo.reverse %a, dims = [0] : {whole}
               return %a, %b, %reversed : {whole}, {whole}, {whole}
             }}",
            doubling("w", "a", ROWS, &whole, &matrix([2, 4])),
            doubling("w", "b", TILES, &whole, &matrix([4, 2]))
        );
        let client = client("devices = 4");
        let argument = [counting([8, 4], 1.0)];
        let expected = client.compile(partitioned(&text)).await?.call().args(&argument).await?;
        let program = client.compile(partitioned(&text).keep_shards()).await?;
        assert!(!program.argument_layouts()?[0].is_split());
        assert_eq!(Vec::from_iter(program.result_layouts()?.iter().map(ShardLayout::is_split)), [true, true, false]);

        let outputs = program.call().args(&argument).launch_sharded()?.await?;
        for (index, expected) in expected.iter().enumerate() {
            assert_eq!(assembled(&program, index, &outputs[index]).await?, expected.download().await?);
        }
    }

    async fn a_device_finishes_before_its_partners() {
        let client = client("devices = 3");
        let text = format!("module attributes {{mhlo.num_replicas = 3 : i32}} {{ {} }}", sum_infeed());
        let mut run = compile(&client, text).await?.call().args([1]).launch_sharded()?;
        let mut infeeds = run.infeeds()?;
        let outputs = run.outputs()?.remove(0);
        let whole = run.token();
        let tokens = whole.device_tokens();

        infeeds[1].push(&[7.into()]).await?;
        tokens[1].clone().await?;
        assert_eq!(int(&outputs[1]).await?, 7);
        assert!(!tokens[0].is_ready() && !outputs[2].is_ready() && !whole.is_ready());

        tokens[1].cancel();
        infeeds[0].push(&[8.into()]).await?;
        tokens[0].clone().await?;
        tokens[2].cancel();
        fails(whole.await, Cancelled, &[]);
        fails(tokens[2].clone().await, Cancelled, &[]);
        assert_eq!(int(&outputs[0]).await?, 8);
    }
}

#[test]
fn a_slice_of_a_stored_tensor_is_read_alone() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cube = Literal::new([3, 4, 5], Vec::from_iter(0..60i16))?;
    for name in ["cube.safetensors", "cube.npz"] {
        let path = folder.path().join(name);
        TensorFile::write(&path, [("cube", &cube)])?;
        let entry = TensorFile::open(&path)?.entries()[0].clone();

        let slice = entry.slice(&[1..3, 1..3, 2..5])?;
        let expected: Vec<i16> = vec![27, 28, 29, 32, 33, 34, 47, 48, 49, 52, 53, 54];
        assert_eq!(slice.read()?, Literal::new([2, 2, 3], expected)?);
        assert_eq!(slice.slice(&[1..2, 0..2, 1..2])?.read()?.as_slice::<i16>()?, [48, 53]);
        assert_eq!(entry.slice(&[0..3, 2..2, 0..5])?.read()?.shape().dims(), [3, 0, 5]);
        fails(entry.slice(&[0..3, 0..5, 0..5]), InvalidArgument, &[name, "no slice"]);
        fails(entry.slice(&[0..3, 0..4]), InvalidArgument, &["no slice"]);
    }

    // The first index varies fastest in this file.
    let header = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n";
    let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()];
    let path = folder.path().join("columns.npy");
    std::fs::write(&path, [&start.concat()[..], &[0, 3, 1, 4, 2, 5]].concat())?;
    let slice = TensorFile::open(&path)?.entries()[0].slice(&[0..2, 1..3])?;
    assert_eq!(slice.read()?.as_bytes(), [1, 2, 4, 5]);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn the_rest_of_a_safetensors_file_is_not_read() -> Outcome {
    let bytes_read = || -> anyhow::Result<usize> {
        let counts = std::fs::read_to_string("/proc/thread-self/io")?;
        Ok(counts.split_whitespace().nth(1).unwrap_or_default().parse()?)
    };
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("w.safetensors");
    TensorFile::write(&path, [("w", &counting([256, 1024], 1.0))])?;
    let columns = TensorFile::open(&path)?.entries()[0].slice(&[0..256, 256..512])?;

    let before = bytes_read()?;
    let wanted = columns.read()?.shape().size_bytes();
    // Reading the counts is counted too.
    assert!((wanted..wanted + 1024).contains(&(bytes_read()? - before)));
    Ok(())
}
